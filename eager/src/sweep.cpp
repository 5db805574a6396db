#include "sweep.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "history.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "shared_weights.hpp"

namespace lockstep::detail {
namespace {

void accumulate(Tensor& total, const Tensor& gradient) { total = total.defined() ? total + gradient : gradient; }

class Sweep {
 public:
  explicit Sweep(const GradientRequest& request) : request_(request) {
    for (const Tensor& tensor : request.tensors) tensor_sources_.try_emplace(identity(tensor));
    for (const Variable& variable : request.variables) variable_sources_.try_emplace(&state_of(variable));
  }

  Tensors run(std::uint64_t oldest) {
    collect_ancestors(oldest);
    keep_dependent();
    for (std::size_t index = 0; index < request_.targets.size(); ++index) {
      const Tensor& target = request_.targets[index];
      if (!leads_to_source(data_of(target))) continue;
      receive(data_of(target), request_.seeds.empty() ? ones_like(target) : request_.seeds[index]);
    }
    for (const Recorded op : ops_) {
      if (op != nullptr && may_gather(**op)) shared_weights_.count(**op);
    }
    for (const Recorded op : ops_) {
      if (op != nullptr) propagate(*op);
    }
    shared_weights_.finish();

    Tensors gradients;
    for (const Tensor& tensor : request_.tensors) {
      gradients.push_back(tensor_sources_.at(identity(tensor)).result(tensor.type()));
    }
    for (const Variable& variable : request_.variables) {
      gradients.push_back(variable_sources_.at(&state_of(variable)).result(variable.type()));
    }
    return gradients;
  }

 private:
  /// Points into a tensor or history that the request's targets keep alive.
  using Recorded = const std::shared_ptr<History>*;

  struct Source {
    bool reached = false;
    Tensor gradient;

    /// A source that is reached only through flat functions, such as `sign`, has the gradient zero.
    Tensor result(const Type& type) const {
      return !reached || gradient.defined() ? gradient : zeros(type.shape, type.dtype);
    }
  };

  /// Finds the ops behind the targets. Each is older than its users, so one pass from the newest reaches all.
  void collect_ancestors(std::uint64_t oldest) {
    const auto visit = [&](const TensorData& data) {
      if (!data.history || data.identity <= oldest) return;
      const std::size_t age = newest_ - data.history->position;
      if (age >= ops_.size()) ops_.resize(age + 1);
      ops_[age] = &data.history;
    };
    for (const Tensor& target : request_.targets) {
      if (const auto& history = data_of(target).history) newest_ = std::max(newest_, history->position);
    }
    for (const Tensor& target : request_.targets) visit(data_of(target));
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows on the way
    for (std::size_t age = 0; age < ops_.size(); ++age) {
      if (ops_[age] != nullptr) std::ranges::for_each((*ops_[age])->inputs, visit);
    }
  }

  void keep_dependent() {
    for (Recorded& op : std::views::reverse(ops_)) {
      if (op == nullptr) continue;
      bool depends = false;
      for (const TensorData& input : (*op)->inputs) depends = leads_to_source(input) || depends;
      if (!depends) op = nullptr;
    }
  }

  bool made_on_the_way(const TensorData& data) const {
    if (!data.history) return false;
    const std::size_t age = newest_ - data.history->position;
    return age < ops_.size() && ops_[age] != nullptr;
  }

  /// The sources that the tensor is: as itself, and as a read of a variable.
  std::array<Source*, 2> sources_at(const TensorData& data) {
    const auto tensor = tensor_sources_.find(data.identity);
    const auto variable = variable_sources_.find(data.variable);
    return {tensor == tensor_sources_.end() ? nullptr : &tensor->second,
            variable == variable_sources_.end() ? nullptr : &variable->second};
  }

  /// Also marks the sources that it finds as reached.
  bool leads_to_source(const TensorData& data) {
    bool leads = made_on_the_way(data);
    for (Source* source : sources_at(data)) {
      if (source != nullptr) leads = source->reached = true;
    }
    return leads;
  }

  void receive(const TensorData& data, const Tensor& gradient) {
    for (Source* source : sources_at(data)) {
      if (source != nullptr) accumulate(source->gradient, gradient);
    }
    if (made_on_the_way(data)) accumulate(pending_[data.identity], gradient);
  }

  /// Whether the gradient of the op's weights can wait: it goes into a variable's total and nowhere else.
  bool may_gather(const History& op) {
    if (!SharedWeights::fits(op) || made_on_the_way(op.inputs[1])) return false;
    const auto [as_tensor, as_variable] = sources_at(op.inputs[1]);
    return as_tensor == nullptr && as_variable != nullptr;
  }

  /// The tensor as the op saw it, with its values back if they were dropped.
  Tensor restore(TensorData data, const History& op) {
    if (op.block.get() != recomputed_block_) {
      recomputed_.clear();
      recomputed_block_ = op.block.get();
      if (op.block) recomputed_ = op.block->run_again(op.position + 1);
    }
    if (const auto found = recomputed_.find(data.identity); found != recomputed_.end()) {
      data.buffer = found->second.buffer;
      data.symbol = found->second.symbol;
    }
    return tensor_of(std::move(data));
  }

  void propagate(const std::shared_ptr<History>& history) {
    Tensors given;
    for (const TensorData& output : history->outputs) {
      auto entry = pending_.extract(output.identity);
      given.push_back(entry ? std::move(entry.mapped()) : Tensor());
    }
    if (std::ranges::none_of(given, &Tensor::defined)) return;

    Tensors inputs;
    Tensors outputs;
    std::vector<bool> wanted;
    for (const TensorData& input : history->inputs) {
      inputs.push_back(restore(input, *history));
      wanted.push_back(leads_to_source(input));
    }
    for (std::size_t index = 0; index < history->outputs.size(); ++index) {
      outputs.push_back(restore(history->outputs[index], *history));
      if (history->differentiable(index)) data_of(outputs.back()).history = history;
    }

    // No op before this one can need what it made.
    for (const TensorData& output : history->outputs) recomputed_.erase(output.identity);

    if (may_gather(*history) && shared_weights_.gather(*history, inputs, given[0])) wanted[1] = false;

    const Override<Site> at_op(context().site, history->site);
    const Tensors gradients = history->op.gradient({inputs, outputs, given, wanted});
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const Tensor& gradient = gradients.at(index);
      if (!wanted[index] || !gradient.defined()) continue;
      if (gradient.type() != inputs[index].type()) {
        fail(history->op.name(),
             text("the rule gave the gradient ", gradient.type(), " for the input ", inputs[index].type()));
      }
      receive(history->inputs[index], gradient);
    }
  }

  const GradientRequest& request_;
  std::unordered_map<std::uint64_t, Source> tensor_sources_;
  std::unordered_map<const VariableState*, Source> variable_sources_;
  /// The ops between the sources and the targets, by how many positions they lie before `newest_`; null for others.
  std::vector<Recorded> ops_;
  std::size_t newest_ = 0;
  /// By identity, the gradients of tensors whose ops have not had their turn.
  std::unordered_map<std::uint64_t, Tensor> pending_;
  /// The ops of a block follow each other, so one block at a time has its values.
  const RecomputedBlock* recomputed_block_ = nullptr;
  RecomputedBlock::Values recomputed_;
  SharedWeights shared_weights_{[this](const TensorData& data, const Tensor& gradient) { receive(data, gradient); }};
};

}  // namespace

Tensors sweep(const GradientRequest& request, std::uint64_t oldest) {
  const Override<bool> recording(context().recording, request.differentiable);
  return Sweep(request).run(oldest);
}

}  // namespace lockstep::detail
