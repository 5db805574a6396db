#include "scenarios.hpp"
#include "support/data.hpp"
#include "support/layers.hpp"

namespace lockstep::samples {
namespace {

constexpr std::int64_t image_size = 28;

/// Solves z = tanh(input(x) + feedback(z) / 3) by iterating until z settles. Gradients go back through every round.
struct Equilibrium : Layer<Equilibrium> {
  Equilibrium(std::int64_t width, double allowed, std::int64_t most)
      : units(width), tolerance(allowed), most_rounds(most) {}

  struct Solution {
    Tensor z;
    Tensor rounds;
  };

  Solution forward(const Tensor& x) {
    const Tensor drive = input(x);
    const auto unsettled = [&](const Named& state) { return state.at("change") > tolerance; };
    const auto improve = [&](const Named& state) {
      const Tensor z = tanh(drive + feedback(state.at("z")) / 3);
      return Named{{"z", z}, {"change", max(abs(z - state.at("z")))}, {"rounds", state.at("rounds") + 1}};
    };
    const Named first{{"z", zeros_like(drive)}, {"change", scalar(2)}, {"rounds", scalar(0)}};
    const Named last = while_loop(unsettled, improve, first, {.most_rounds = most_rounds});
    return {last.at("z"), last.at("rounds")};
  }

  std::int64_t units;
  double tolerance;
  std::int64_t most_rounds;
  Dense& input = add<Dense>("input", affine(units));
  Dense& feedback = add<Dense>("feedback", linear(units));
};

struct Training : parity::Program {
  using Program::Program;

  Named update(const Tensor& x, const Tensor& labels) {
    const auto [z, rounds] = equilibrium(x);
    Tensor loss = sparse_cross_entropy(head(z), labels);
    adam.minimize(loss);
    return {{"loss", loss}, {"rounds", rounds}};
  }

  void train(const Named& batch) override { step(batch.at("x"), batch.at("y")); }

  Equilibrium& equilibrium = model.add<Equilibrium>("equilibrium", setup.options.integer("width"),
                                                    setup.options.real("tolerance"), setup.options.integer("rounds"));
  Dense& head = model.add<Dense>("head", affine(class_count));
  Adam adam{model, {.learning_rate = 1e-3}};
  Step<Named(const Tensor&, const Tensor&)> step{[this](const Tensor& x, const Tensor& y) { return update(x, y); },
                                                 {.mode = setup.mode}};
};

parity::Data data(const parity::DataRequest& request) {
  const ImageNeeds needs{.count = request.options.integer("batch"), .size = image_size, .channels = 1};
  return image_data(request, needs,
                    [](const Draw& draw) { return Named{{"x", flatten(draw.images)}, {"y", draw.labels}}; });
}

}  // namespace

parity::Scenario solver_scenario() {
  return {.name = "solver",
          .description = "A classifier whose hidden layer iterates until it converges, and is trained through that",
          .options = {{"batch", 32, "images per step"},
                      {"width", 64, "size of the hidden layer"},
                      {"tolerance", 1e-3, "the largest change at which the iteration stops"},
                      {"rounds", 50, "the most rounds of the iteration"}},
          .data = data,
          .program = parity::program<Training>()};
}

}  // namespace lockstep::samples
