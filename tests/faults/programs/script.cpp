#include "faults/programs/script.hpp"

#include <algorithm>

#include "lockstep/detail/loop.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/grad.hpp"

namespace lockstep::faults {

std::string path_of(const Module& parent, const char* name) {
  return parent.path().empty() ? name : parent.path() + '/' + name;
}

std::int64_t Script::advance() {
  step_ = ++steps_begun_;
  return std::ranges::count_if(version_.edits, [&](const Edit& edit) {
    return edit.change.timing != Timing::captured && edit.from_step <= step_;
  });
}

const Edit* Script::edit(const Change& change, Line line, const std::string& layer) {
  const Place place{std::string(detail::context().site.path), line.number, layer};
  const auto is_here = [&](const Edit& edit) { return edit.change.name == change.name && edit.place == place; };
  if (version_.survey != nullptr && std::ranges::none_of(*version_.survey, is_here)) {
    version_.survey->push_back({change, place});
  }
  const auto found = std::ranges::find_if(version_.edits, is_here);
  return found != version_.edits.end() && found->from_step <= step_ ? &*found : nullptr;
}

Line Script::own(Line line) const {
  if (version_.shifted_lines) line.number += line_shift;
  return line;
}

detail::LocatedName Script::named(const Module& parent, const char* name, Line line) {
  const bool renamed =
      edit({"another name", CauseKind::structure, Timing::fixed}, line, path_of(parent, name)) != nullptr;
  return {std::string(name).append(renamed ? name_suffix : ""), own(line)};
}

std::optional<Tensor> Script::lookalike(const Tensor& x) {
  if (std::exchange(tensors_step_, detail::context().step) != detail::context().step) tensors_.clear();
  Tensors& seen = tensors_[detail::context().site.path];
  std::erase_if(seen, [](const Tensor& earlier) {
    const std::uint64_t round = detail::data_of(earlier).round;
    return round != 0 && !detail::is_open(&detail::OpenRound::number, round);
  });
  seen.push_back(x);
  const auto other = std::find_if(seen.rbegin(), seen.rend(), [&](const Tensor& earlier) {
    return earlier.type() == x.type() && detail::identity(earlier) != detail::identity(x);
  });
  return other == seen.rend() ? std::nullopt : std::optional(*other);
}

Phase Part::edited_phase(Phase phase, Line line) const {
  if (memory_ == Memory::none) return phase;
  if (script_.edit({"the other phase", CauseKind::phase}, line, layer_.path()) != nullptr) {
    return phase == Phase::eval ? Phase::train : Phase::eval;
  }
  if (memory_ == Memory::statistics && phase == Phase::train &&
      script_.edit({"statistics not stored", CauseKind::state_write}, line, layer_.path()) != nullptr) {
    return Phase::batch_stats;
  }
  return phase;
}

Tensor Part::operator()(const Tensor& x, Phase phase, Line line) const {
  const auto edit = [&](const Change& change) { return script_.edit(change, line, layer_.path()); };
  const std::optional<Tensor> other = script_.lookalike(x);
  const Located input(other && edit({"the wrong argument", CauseKind::structure}) != nullptr ? *other : x,
                      script_.own(line));
  const Edit* again = nullptr;
  if (memory_ != Memory::none && phase == Phase::train) {
    again = memory_ == Memory::statistics ? edit({"called once more", CauseKind::state_write})
                                          : edit({"one more mask drawn", CauseKind::random});
  }
  if (edit({"an unused call in eval"}) != nullptr) call_(input, Phase::eval);
  if (again != nullptr && again->one_of({true, false})) call_(input, phase);

  const bool thawed = edit({"frozen for the call, then thawed"}) != nullptr;
  if (thawed || edit({"frozen and never thawed", CauseKind::structure}) != nullptr) layer_.freeze(script_.own(line));
  const Tensor output = call_(input, edited_phase(phase, line));
  if (thawed) layer_.thaw();

  if (again != nullptr && again->one_of({false, true})) call_(input, phase);
  script_.lookalike(output);
  return output;
}

std::pair<Tensor, Tensor> Part::in_turn(const Tensor& first, const Tensor& second, Phase phase, Line line) const {
  Line next = line;
  ++next.number;
  const Change swap = memory_ == Memory::none ? Change{"independent calls in the other order"}
                                              : Change{"calls in the other order", CauseKind::state_write};
  if (script_.edit(swap, line, layer_.path()) != nullptr) {
    const Tensor on_second = (*this)(second, phase, line);
    return {(*this)(first, phase, next), on_second};
  }
  const Tensor on_first = (*this)(first, phase, line);
  return {on_first, (*this)(second, phase, next)};
}

}  // namespace lockstep::faults
