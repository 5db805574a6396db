#pragma once

#include "lockstep/lockstep.hpp"

namespace lockstep {

/// A small training step.
struct Trainer {
  explicit Trainer(Mode mode, std::uint64_t seed = 0) : model({.seed = seed}) { step.set_mode(mode); }

  Tensor train(int steps) {
    Tensor loss;
    for (int done = 0; done < steps; ++done) loss = step(images);
    return loss;
  }

  Model model;
  Conv2D& conv = model.add<Conv2D>("conv", {.filters = 20, .kernel = 5});
  BatchNorm& norm = model.add<BatchNorm>("norm");
  Dense& head = model.add<Dense>("head", {.units = 1});
  Adam adam{model};
  Tensor images = Sampler(1).normal({4, 12, 12, 6});
  Step<Tensor(const Tensor&)> step{[this](const Tensor& x) {
    Tensor loss = mean(square(head(flatten(relu(norm(conv(x), Phase::train)))) - 1));
    adam.minimize(loss);
    return loss;
  }};
};

}  // namespace lockstep
