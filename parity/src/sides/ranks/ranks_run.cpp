#include "sides/ranks/ranks_run.hpp"

#include <algorithm>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

using detail::current_replica;

/// The name of the first result whose bits differ, or nothing.
std::string first_unequal(const Values& left, const Values& right) {
  const auto [ours, theirs] = std::ranges::mismatch(left, right, [](const auto& one, const auto& other) {
    return one.first == other.first && same_bits(one.second, other.second);
  });
  return ours != left.end() ? to_string(ours->first) : theirs != right.end() ? to_string(theirs->first) : "";
}

}  // namespace

RanksRun::RanksRun(const ProgramFactory& factory, const Plan& plan, const ProgramOptions& options, Other other,
                   const RanksRun* twin)
    : ProgramRun(factory, plan, options), factory_(factory), side_(options.side), other_(other), twin_(twin) {}

std::optional<Turn> RanksRun::step(const Cue& cue) {
  own_results_.clear();
  std::optional<Turn> turn = ProgramRun::step(cue);
  if (first_step_ == 0) first_step_ = turn->step;
  turn->make_trace = [this](const Turn& own) { return alone(own).trace(); };
  if (!is_first_rank() || other_ == Other::itself_in_one_process) turn->replayer = nullptr;
  return turn;
}

void RanksRun::train(Turn& turn, bool lean) {
  detail::Replica& replica = *current_replica();
  train_on(replica.shard(turn.batch), turn, lean);
  own_results_ = turn.after;
  disagreements_.clear();
  if (twin_ != nullptr) {
    const std::vector<std::string> names =
        replica.ranks.gather("a comparison of the two sides", first_unequal(twin_->own_results_, own_results_));
    for (std::size_t rank = 1; rank < names.size() && names[0].empty(); ++rank) {
      if (!names[rank].empty()) disagreements_.push_back({key_of(names[rank]), static_cast<int>(rank), false});
    }
  }
  Named replicated;
  for (auto& [key, value] : turn.after) {
    if (key.group == Group::loss) value = whole_loss(to_string(key), value);
    if (is_shared_state(key) || key.group == Group::grad) replicated.set(to_string(key), value);
    // An integer that a step returns may be a count over the shard, or may not.
    if (other_ != Other::ranks && key.group == Group::loss && !is_floating(value.dtype()))
      turn.incomparable.insert(key);
  }
  turn.incomparable.insert({key_of(replica.share.name()), key_of(replica.place.name())});
  for (const auto& [name, rank] : find_dissent(replica.ranks, replicated))
    disagreements_.push_back({key_of(name), static_cast<int>(rank), true});
}

const Turn& RanksRun::alone(const Turn& turn) {
  const Alone one_process;
  if (!single_) {
    single_.emplace(factory_, plan_, ProgramOptions{side_});
    single_turn_.step = first_step_ - 1;
  }
  // Host code may keep state of its own, so it must see every step.
  while (single_turn_.step < turn.step) {
    const bool last = single_turn_.step + 1 == turn.step;
    const Turn cue = last ? Turn{.step = turn.step, .batch = turn.batch, .counters = turn.before}
                          : Turn{.step = single_turn_.step + 1, .batch = plan_.batch(single_turn_.step + 1)};
    single_turn_ = *single_->step({&cue, last});
  }
  return single_turn_;
}

Values RanksRun::synchronised(const Turn& turn, const Values& gradients) const {
  const detail::Override<std::optional<BatchStatistics>> imposed(current_replica()->imposed,
                                                                 BatchStatistics::synchronised);
  RanksRun again(factory_, plan_, {.side = side_}, other_);
  const Turn cue{.step = turn.step, .batch = turn.batch, .after = gradients, .counters = turn.before};
  return again.step({&cue, true, true})->after;
}

std::uint64_t RanksRun::fingerprint(const Turn& turn) const { return mix(ProgramRun::fingerprint(turn), rank_count()); }

SideSummary RanksRun::summary() const {
  return {detail::text(side_.mode, ' ', side_.dtype, " on ", rank_count(), " ranks"), ProgramRun::summary().step_ms};
}

}  // namespace lockstep::parity
