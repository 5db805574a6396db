#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <utility>

#include "faults/programs/edit.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/layer.hpp"
#include "lockstep/optimizer.hpp"
#include "lockstep/random.hpp"

namespace lockstep::faults {

using parity::CauseKind;

class Script;

/// A layer whose calls can be edited.
class Part {
 public:
  using Call = std::function<Tensor(const Located& x, Phase phase)>;
  /// What a call in `Phase::train` changes.
  enum class Memory { none, statistics, draws };

  Part(Script& script, Module& layer, Memory memory, Call call)
      : script_(script), layer_(layer), memory_(memory), call_(std::move(call)) {}

  Tensor operator()(const Tensor& x, Line line = {}) const { return (*this)(x, Phase::eval, line); }
  Tensor operator()(const Tensor& x, Phase phase, Line line = {}) const;
  /// Two calls, as if on this line and the next.
  std::pair<Tensor, Tensor> in_turn(const Tensor& first, const Tensor& second, Phase phase, Line line = {}) const;
  Module& layer() const { return layer_; }

 private:
  Phase edited_phase(Phase phase, Line line) const;

  Script& script_;
  Module& layer_;
  Memory memory_;
  Call call_;
};

/// Updates the weights by a loss.
using Update = std::function<void(const Tensor& loss)>;

enum class Activation { relu, leaky_relu, tanh, sigmoid, gelu };

/// The words that the models are written in. Each does the usual thing, unless the version has an edit for its line;
/// either way its ops are reported at that line, as if the user had written them out there.
class Script {
 public:
  explicit Script(Version version) : version_(std::move(version)) {}

  /// Starts the next step. The result is an argument for each `Step`, which makes it trace again when an edit begins.
  std::int64_t advance();
  /// The edit that makes this change here, if it has begun.
  const Edit* edit(const Change& change, Line line, const std::string& layer = {});
  /// Where this version has the line.
  Line own(Line line) const;
  /// The name that this version gives a new layer.
  detail::LocatedName named(const Module& parent, const char* name, Line line);
  /// Notes a tensor of the current layer's code, and returns the latest other one of its type, if there is any.
  std::optional<Tensor> lookalike(const Tensor& x);

  template <class Network>
  Part network(Module& parent, const char* name, Part::Memory memory, detail::DefiningLine line = {}) {
    auto& layer = parent.add<Network>(named(parent, name, line), *this);
    return {*this, layer, memory, [&layer](const Located& x, Phase phase) { return layer(x, phase); }};
  }
  Part dense(Module& parent, const char* name, std::int64_t units, detail::DefiningLine line = {});
  /// 3 by 3, with `same` padding.
  Part conv(Module& parent, const char* name, std::int64_t filters, std::int64_t stride,
            detail::DefiningLine line = {});
  Part batch_norm(Module& parent, const char* name, detail::DefiningLine line = {});
  Part layer_norm(Module& parent, const char* name, detail::DefiningLine line = {});
  Part rms_norm(Module& parent, const char* name, detail::DefiningLine line = {});
  Part dropout(Module& parent, const char* name, double rate, detail::DefiningLine line = {});
  Update adam(const Part& network, double rate, double beta1, detail::DefiningLine line = {});
  Update sgd(const Part& network, double rate, detail::DefiningLine line = {});

  Tensor activate(const Tensor& x, Activation activation, Line line = {});
  /// x / sqrt(1 + x * x), as an op with a kernel of the user's own.
  Tensor squash(const Tensor& x, Line line = {});
  Tensor pool(const Tensor& x, Line line = {});
  Tensor enlarge(const Tensor& x, Size2 size, Line line = {});
  Tensor softmax(const Tensor& x, Line line = {});
  /// These three take [batch, heads, time, features], or scores: a copy of each head for every member of its group,
  /// rotary positions, and minus infinity for the future.
  Tensor share_heads(const Tensor& x, std::int64_t copies, Line line = {});
  Tensor rotate(const Tensor& x, Line line = {});
  Tensor mask_future(const Tensor& scores, Line line = {});
  /// Along the channels.
  Tensor join(const Tensor& first, const Tensor& second, Line line = {});
  Tensor normal(Random& source, const Shape& shape, Line line = {});
  Tensor weighted(double weight, const Tensor& x, Line line = {});
  Tensor total(const Tensors& terms, Line line = {});
  Tensor average(const Tensor& x, Line line = {});
  Tensor distance(const Tensor& x, const Operand& target, Line line = {});
  Tensor binary_loss(const Tensor& logits, double target, Line line = {});
  Tensor class_loss(const Tensor& logits, const Tensor& labels, Line line = {});
  /// The loss, to which an edit adds a penalty on `activity`.
  Tensor regularized(const Tensor& loss, const Tensor& activity, Line line = {});
  /// Moves a running mean towards `value`.
  void track(const Variable& running, const Tensor& value, Line line = {});

 private:
  Update updating(const std::shared_ptr<Optimizer>& optimizer, const std::string& path, double rate, Line line);

  Version version_;
  std::int64_t step_ = 1;
  std::int64_t steps_begun_ = 0;
  /// Of the current run of a step, by the path of the layer whose code has them.
  std::map<std::string_view, Tensors> tensors_;
  std::uint64_t tensors_step_ = 0;
  std::mt19937 host_random_{1};
};

/// The path that a child of this name gets.
std::string path_of(const Module& parent, const char* name);

}  // namespace lockstep::faults
