#pragma once

#include "diagnosis/by_value.hpp"
#include "sides/script/step.hpp"

namespace lockstep::parity::script {

/// A tensor of a replay, as a few numbers.
struct Sketch {
  Shape shape;
  double sum = 0;
  double squares = 0;
  /// All elements of a small tensor. Otherwise a linear projection, in which distances are about what they were.
  Tensor values;
};

/// The path of a result that stands for all the tensors which the sides group or lay out differently.
inline constexpr std::string_view regrouped_path = "(regrouped)";

/// What is compared of a result with these inputs.
Tensor result_of(const Key& key, const std::vector<Sketch>& inputs);

/// Replays traces in f64, in a script's own process and with its own framework.
class Shadow final : public Replayer {
 public:
  explicit Shadow(Process& process) : process_(process) {}

  struct Request {
    std::vector<Value> sketched;
    /// Those of `sketched` that should come whole if they are no larger than a layer's statistics.
    std::set<std::size_t> whole;
    std::vector<Value> saved;
    bool summaries = false;
    std::optional<Jitter> jitter;
  };
  struct Reply {
    std::vector<Sketch> sketches;
    std::vector<std::shared_ptr<const Stored>> saved;
    /// By node.
    std::vector<Summary> summaries;
    decltype(Summarised::inner) inner;
    /// The nodes that have no f64 form.
    std::vector<int> rounded;
  };

  /// Runs what the request needs of the trace. A node that fails is an `Error`.
  Reply run(const Trace& trace, const Request& request) const;

  Values replay(const Trace& trace, const ReplayRequest& request) const override;
  Summarised summarise(const Trace& trace) const;

 private:
  Summarised results(const Trace& trace, Request request) const;

  Process& process_;
};

}  // namespace lockstep::parity::script
