#include "ancestry.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "lockstep/detail/text.hpp"

namespace lockstep::detail {
namespace {

/// Whether a port gave the tensor to a round that is open.
bool enters_open_round(const TensorData& data) {
  const History& op = *data.history;
  return op.is_junction() && (op.outputs.empty() || op.outputs[0].identity != data.identity) &&
         (!op.loop->ended || is_open(&OpenRound::loop, op.loop->number));
}

/// Of the tensors in `part`, only those from before the loop can lie behind one of its ports.
void add_cut(const History& junction, const LoopHistory::Cut& part) {
  LoopHistory& loop = *junction.loop;
  const auto newer = part.tensors.lower_bound(loop.first_identity);
  if (loop.ended || (part.variables.empty() && newer == part.tensors.begin())) return;
  const auto [place, first] = loop.cuts.try_emplace(*junction.port, LoopHistory::Cut{.site = part.site});
  LoopHistory::Cut& cut = place->second;
  cut.variables.insert(part.variables.begin(), part.variables.end());
  cut.tensors.insert(part.tensors.begin(), newer);
  cut.oldest = std::min(cut.oldest, part.oldest);
}

}  // namespace

Ancestry::Ancestry(const GradientRequest& request, std::uint64_t oldest, std::size_t end) : end_(end) {
  for (const Tensor& tensor : request.tensors) tensors.try_emplace(identity(tensor));
  for (const Variable& variable : request.variables) variables.try_emplace(&state_of(variable));
  collect(request, oldest);
  mark_dependent();
}

void Ancestry::collect(const GradientRequest& request, std::uint64_t oldest) {
  std::vector<const History*> unvisited;
  std::unordered_set<const History*> cut;
  const auto visit = [&](const TensorData& data) {
    if (!data.history || data.identity <= oldest) return;
    if (enters_open_round(data)) {
      if (cut.insert(data.history.get()).second) note_cut(*data.history, oldest);
      return;
    }
    const std::size_t age = end_ - 1 - data.history->position;
    if (age >= ops_.size()) ops_.resize(age + 1);
    if (std::exchange(ops_[age].op, &data.history) == nullptr) unvisited.push_back(data.history.get());
  };
  for (const Tensor& target : request.targets) visit(data_of(target));
  while (!unvisited.empty()) {
    const History* op = unvisited.back();
    unvisited.pop_back();
    std::ranges::for_each(op->inputs, visit);
  }
}

void Ancestry::note_cut(const History& junction, std::uint64_t oldest) const {
  LoopHistory::Cut cut{.oldest = oldest, .site = context().site};
  for (const auto& [variable, source] : variables) cut.variables.insert(variable);
  for (const auto& [tensor, source] : tensors) cut.tensors.insert(tensor);
  add_cut(junction, cut);
}

/// An op is older than its users, so one pass would do, but for junctions: their rounds come before them.
void Ancestry::mark_dependent() {
  for (bool again = true, first = true; std::exchange(again, false); first = false) {
    for (auto& [op, depends] : std::views::reverse(ops_)) {
      if (op == nullptr || depends) continue;
      bool found = false;
      for (const TensorData& input : (*op)->inputs)
        found = (first ? leads_to_source(input) : made_on_the_way(input)) || found;
      depends = found;
      again = again || (found && (*op)->is_junction());
    }
  }
}

Ancestry::Recorded Ancestry::at(std::size_t position) const {
  const std::size_t age = end_ - 1 - position;
  return age < ops_.size() && ops_[age].depends ? ops_[age].op : nullptr;
}

bool Ancestry::made_on_the_way(const TensorData& data) const {
  return data.history && at(data.history->position) != nullptr;
}

std::array<Ancestry::Source*, 2> Ancestry::sources_at(const TensorData& data) {
  const auto tensor = tensors.find(data.identity);
  const auto variable = data.variable == nullptr ? variables.end() : variables.find(data.variable);
  return {tensor == tensors.end() ? nullptr : &tensor->second,
          variable == variables.end() ? nullptr : &variable->second};
}

bool Ancestry::leads_to_source(const TensorData& data) {
  bool leads = made_on_the_way(data);
  for (Source* source : sources_at(data)) {
    if (source != nullptr) leads = source->reached = true;
  }
  return leads;
}

void require_whole_gradients(LoopHistory& loop) {
  for (const auto& [port, cut] : std::exchange(loop.cuts, {})) {
    std::vector<const History*> unvisited{&loop.ports[port].junction};
    std::unordered_set<const History*> seen{unvisited[0]};
    while (!unvisited.empty()) {
      const History* op = unvisited.back();
      unvisited.pop_back();
      for (const TensorData& input : op->inputs) {
        const bool by_variable = cut.variables.contains(input.variable);
        if (by_variable || cut.tensors.contains(input.identity)) {
          fail("grad",
               text("part of the gradient by ", by_variable ? input.variable->path : text("the tensor ", input.type),
                    " lies behind what the loop at ", loop.site.line,
                    " hands to its body, where a gradient taken inside cannot go; take it after the loop, or pass "
                    "the state and the slices through `stop_gradient`"),
               cut.site);
        }
        if (!input.history || input.identity <= cut.oldest) continue;
        if (enters_open_round(input)) {
          add_cut(*input.history, cut);
        } else if (seen.insert(input.history.get()).second) {
          unvisited.push_back(input.history.get());
        }
      }
    }
  }
}

}  // namespace lockstep::detail
