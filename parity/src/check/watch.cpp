#include "check/watch.hpp"

#include <charconv>
#include <numeric>

namespace lockstep::parity::script {

Order order_to_watch(const WatchLimits& limits) {
  Order order{.watch = std::numeric_limits<std::int32_t>::max()};
  if (limits.seconds)
    order.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(std::llround(1000 * *limits.seconds));
  return order;
}

std::uint64_t course_of(const Digest& digest) {
  std::uint64_t hash = digest.losses.empty() ? digest.bits : 0;
  for (const double loss : digest.losses) hash = hash * 31 + std::hash<double>()(loss);
  for (const Settings& settings : digest.settings) {
    for (const auto& [name, value] : settings) hash = hash * 31 + std::hash<std::string>()(value);
  }
  return hash;
}

void add_settings(const Settings& settings, int optimizer, Values& values) {
  for (const auto& [name, setting] : settings) {
    double number = 0;
    const char* const end = setting.data() + setting.size();
    if (std::from_chars(setting.data(), end, number).ptr == end && !setting.empty())
      values.emplace(Key{Group::control, name, optimizer}, scalar(number, DType::f64));
  }
}

void add_losses(const std::vector<double>& losses, bool joined, Values& values) {
  int occurrence = 0;
  for (const double loss : joined && !losses.empty() ? std::vector{std::reduce(losses.begin(), losses.end())} : losses)
    values.emplace(Key{Group::loss, "loss", ++occurrence}, scalar(loss, DType::f64));
}

void Watch::note(bool is_judged) {
  const Both<const Digest*> digests{&scripts_.left->digest(), &scripts_.right->digest()};
  const bool had_parted = novelty_.have_parted();
  const std::int64_t turn = std::max(scripts_.left->turns(), scripts_.right->turns()) +
                            (digests.left->is_tail && digests.right->is_tail ? 1 : 0);
  if (digests.left->is_tail != digests.right->is_tail || novelty_.is_new(digests, is_judged))
    found_.novel.emplace(turn, had_parted);
  for (const Which side : both_sides) {
    if (!digests[side]->is_tail) found_.courses[side].push_back(course_of(*digests[side]));
  }
}

bool Watch::step(Which side) {
  // A command may run one script after another.
  while (scripts_[side]->watch(order_)) {
    if (!scripts_[side]->digest().is_tail) return true;
  }
  return false;
}

Turn Watch::turn_of(Which side) const {
  const Digest& digest = scripts_[side]->digest();
  Turn turn{.step = scripts_[side]->turns() + scripts_.left->setup().skip, .precision = {DType::f64}};
  add_losses(digest.losses, digest.losses.size() != scripts_[opposite(side)]->digest().losses.size(), turn.after);
  for (int place = 0; place < std::ssize(digest.settings); ++place)
    add_settings(digest.settings[place], place + 1, turn.after);
  return turn;
}

std::optional<PairedTurns> Watch::next(bool together) {
  if (std::exchange(is_over_, true) || limits_.steps == 0) return std::nullopt;
  if (order_.watch == 0) order_ = order_to_watch(limits_);
  order_.curves = !together;
  Both<bool> stepped{};
  Both<std::optional<Error>> failures;
  for (const Which side : both_sides) {
    try {
      stepped[side] = step(side);
    } catch (const OutOfTime&) {
      return std::nullopt;
    } catch (const Error& error) {
      failures[side] = error;
    }
  }
  if (failures.left && failures.right)
    found_.failure = {ScriptNote::Kind::failed, Which::left, failures.left->what(), {}, scripts_.left->turns()};
  if (found_.failure) return std::nullopt;
  if (failures.left || failures.right) throw Error(*(failures.left ? failures.left : failures.right));
  // The step after the last that was asked for only shows whether there is one.
  if (stepped.left && stepped.right && found_.steps == limits_.steps) return std::nullopt;
  if (together) note(false);
  found_.has_ended = !stepped.left && !stepped.right;
  if (!stepped.left || !stepped.right) return std::nullopt;
  ++found_.steps;
  is_over_ = false;
  return PairedTurns{.turns = {turn_of(Which::left), turn_of(Which::right)}, .is_watched = true};
}

}  // namespace lockstep::parity::script
