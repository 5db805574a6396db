// Every word of the script stands on a line of its own, because the line is what tells two places apart.

#include <array>

#include "faults/programs/scripted.hpp"
#include "lockstep/control_flow.hpp"
#include "lockstep/gradient_tools.hpp"
#include "lockstep/initializers.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::faults {
namespace {

struct Experts : Network<Experts> {
  using Network::Network;
  Part input = script.dense(*this, "input", 4);
  Part memory = script.dense(*this, "memory", 4);
  Part norm = script.batch_norm(*this, "norm");
  Part first = script.dense(*this, "first", 4);
  Part second = script.dense(*this, "second", 4);
  Part dropout = script.dropout(*this, "dropout", 0.2);
  Part head = script.dense(*this, "head", 2);

  Tensor by_first(const Tensor& x, Phase phase) {
    Tensor y = first(x);
    y = dropout(y, phase);
    return script.activate(y, Activation::tanh);
  }

  Tensor by_second(const Tensor& x) {
    Tensor y = second(x);
    y = script.weighted(0.8, y);
    return script.squash(y);
  }

  Tensor forward(const Tensor& sequence, Phase phase) {
    const auto round = [&](const Tensor& state, const Tensor& frame) {
      const Tensor seen = input(frame);
      const Tensor recalled = memory(state);
      Tensor x = script.total({seen, recalled});
      const Tensor bias = script.average(x);
      x = norm(x, phase);
      x = cond(bias > 0, [&] { return by_first(x, phase); }, [&] { return by_second(x); });
      return std::pair(x, head(x));
    };
    return mean(scan(round, zeros({batch_size, 4}), sequence, {.axis = 1}).second, 1);
  }
};

/// A recurrence with a batch norm, whose cell chooses between two layers by its values.
struct Routed : Scripted {
  using Scripted::Scripted;
  Part cell = script.network<Experts>(model, "cell", Memory::statistics);
  Update update = script.adam(cell, 0.01, 0.9);

  Named learn(const Named& batch) override {
    const Tensor prediction = cell(batch.at("sequence"), Phase::train);
    const Tensor loss = mean(square(prediction - batch.at("target")));
    update(loss);
    return {{"loss", loss}};
  }
};

struct FixedPoint : Network<FixedPoint> {
  using Network::Network;
  Part inject = script.dense(*this, "inject", 2);
  Part mix = script.dense(*this, "mix", 2);
  Part energy = script.dense(*this, "energy", 3);

  Tensors improved(const Tensor& x, const Tensor& guess) {
    Tensor next = mix(guess);
    next = script.weighted(0.3, next);
    const Tensor given = inject(x);
    next = script.total({next, given});
    next = script.activate(next, Activation::tanh);
    Tensor level = energy(next);
    level = script.squash(level);
    const Tensor slope = script.weighted(0.1, grad(level, next));
    next = next - slope;
    const Tensor change = script.distance(next, guess);
    return {next, script.average(change)};
  }

  Tensor forward(const Tensor& x, Phase /*phase*/) {
    const auto goes_on = [](const Tensors& state) { return state[1] > 1e-3; };
    const auto round = [&](const Tensors& state) { return improved(x, state[0]); };
    return while_loop(goes_on, round, Tensors{zeros({batch_size, 2}), scalar(1)}, {.most_rounds = 6})[0];
  }
};

/// It iterates until it converges, takes a gradient in every round, and is trained through all that.
struct Solver : Scripted {
  using Scripted::Scripted;
  Part solver = script.network<FixedPoint>(model, "solver", Memory::none);
  Update update = script.sgd(solver, 0.05);

  Named learn(const Named& batch) override {
    const Tensor solution = solver(flatten(batch.at("image")));
    const Tensor loss = mean(square(solution - batch.at("target")));
    update(loss);
    return {{"loss", loss}};
  }
};

struct Small : Network<Small> {
  using Network::Network;
  Part hidden = script.dense(*this, "hidden", 5);
  Part norm = script.batch_norm(*this, "norm");
  Part head = script.dense(*this, "head", 3);

  Tensor forward(const Tensor& x, Phase phase) {
    Tensor y = hidden(x);
    y = norm(y, phase);
    y = script.activate(y, Activation::leaky_relu);
    return head(y);
  }
};

/// Several updates in one step, of which it leaves out those with a high loss.
struct Epoch : Scripted {
  using Scripted::Scripted;
  Part net = script.network<Small>(model, "net", Memory::statistics);
  Random& jitter = model.add<Random>("jitter");
  Variable running_loss = model.statistic("running_loss", {}, initializers::ones());
  Update update = script.adam(net, 0.01, 0.9);

  Named learn(const Named& batch) override {
    const auto round = [&](const Tensor& total, const Tensor& x) {
      Tensor noise = script.normal(jitter, x.shape());
      noise = script.weighted(0.3, noise);
      const Tensor logits = net(x + noise, Phase::train);
      Tensor loss = script.class_loss(logits, batch.at("label"));
      loss = script.regularized(loss, logits);
      script.track(running_loss, loss);
      update_if(loss < 1.6, [&] { update(loss); });
      return std::pair(total + loss, Tensors());
    };
    return {{"loss", scan(round, scalar(0), batch.at("sequence"), {.axis = 1}).first}};
  }
};

}  // namespace

Specimens looping_specimens() {
  static constexpr std::array all{Specimen{"routed", make<Routed>}, Specimen{"solver", make<Solver>},
                                  Specimen{"epoch", make<Epoch>}};
  return all;
}

}  // namespace lockstep::faults
