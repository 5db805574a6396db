#include "pairing/outputs.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "compare/tolerance.hpp"
#include "pairing/rows.hpp"

namespace lockstep::parity::script {
namespace {

using Role = Output::Role;

/// Rows that are left over are taken for counterparts within this gap, and otherwise by their order.
constexpr double near_row = 0.1;

/// A row of an output, or one element.
struct Piece {
  int output;
  std::int64_t start;
  std::int64_t length;

  friend auto operator<=>(const Piece&, const Piece&) = default;
};

class OutputPairing {
 public:
  /// Takes the floats up to the role `last`.
  OutputPairing(const Both<Script*>& scripts, Role last) : scripts_(scripts) {
    for (const Which side : both_sides) {
      for (const Output& output : scripts[side]->step().outputs) {
        if (!output.is_float()) continue;
        if (output.value) measure_error(side, output);
        if (output.role <= last) outputs_[side].push_back(&output);
      }
    }
    for (const bool by_element : {false, true}) {
      for (const Which side : both_sides) match(side, by_element);
    }
    find_tie();
    pair_reordered();
    pair_the_rest();
  }

  PairedOutputs finish() {
    std::map<std::pair<int, int>, std::vector<Both<Piece>>> groups;
    for (const Both<Piece>& pair : pairs_) groups[{pair.left.output, pair.right.output}].push_back(pair);
    Both<std::vector<std::pair<Value, std::vector<std::int64_t>>>> spans;
    std::vector<Result> results;
    results.reserve(groups.size());
    for (const auto& [numbers, pairs] : groups) results.push_back(result_for(pairs, spans));
    for (const Which side : both_sides) {
      const std::vector<Value> selected = scripts_[side]->select(spans[side]);
      auto next = selected.begin();
      for (Result& result : results) {
        if (result.values[side].empty()) result.values[side] = {*next++};
      }
    }
    for (Result& result : results)
      found_.results[std::max(result.places.left.first, result.places.right.first)].push_back(std::move(result));
    return std::move(found_);
  }

 private:
  const Output& output(Which side, int number) const { return *outputs_[side][number]; }
  Source line(Which side, int number) const { return innermost(output(side, number).site->lines); }
  const Rows& rows(Which side, int number, bool is_exact) const {
    return is_exact ? scripts_[side]->rows(*output(side, number).value) : output(side, number).real;
  }
  bool is_traced(const Both<Piece>& pair) const {
    return output(Which::left, pair.left.output).value && output(Which::right, pair.right.output).value;
  }
  bool is_by_element(Which side, const Piece& piece) const {
    return piece.length == 1 && !output(side, piece.output).real.elements.empty();
  }

  Rows::Row row_at(Which side, const Piece& piece, bool is_exact) const {
    const Rows& own = rows(side, piece.output, is_exact);
    return is_by_element(side, piece) ? row_of(own.elements.at(piece.start)) : own.rows.at(piece.start / piece.length);
  }

  std::vector<Piece> pieces(Which side, int number, bool by_element) const {
    const Rows& real = output(side, number).real;
    const std::int64_t length = by_element ? 1 : real.width();
    std::vector<Piece> all(by_element ? real.elements.size() : real.rows.size());
    for (std::int64_t place = 0; place < std::ssize(all); ++place) all[place] = {number, place * length, length};
    return all;
  }

  void measure_error(Which side, const Output& traced) {
    const Rows& exact = scripts_[side]->rows(*traced.value);
    std::vector<double> gaps;
    for (std::size_t row = 0; row < std::min(exact.rows.size(), traced.real.rows.size()); ++row)
      gaps.push_back(gap_between(exact.rows[row], traced.real.rows[row], exact.width()));
    std::ranges::sort(gaps);
    // A larger one is a flipped decision, or damage that is looked for elsewhere.
    const double typical = gaps.empty() || gaps[gaps.size() / 2] > near_row ? 0 : gaps[gaps.size() / 2];
    real_error_ = std::max({real_error_, typical, ulp_of(traced.format)});
  }

  /// Two traced rows are held against each other in f64, and any others as they really were.
  void match(Which side, bool by_element) {
    const Which other = opposite(side);
    RowIndex exact;
    RowIndex traced;
    RowIndex watched;
    for (int number = 0; number < std::ssize(outputs_[other]); ++number) {
      const bool has_value = output(other, number).value.has_value();
      for (const Piece& piece : pieces(other, number, by_element)) {
        if (has_value) exact.add(row_at(other, piece, true), piece.length, {number, piece.start});
        (has_value ? traced : watched).add(row_at(other, piece, false), piece.length, {number, piece.start});
      }
    }
    const auto find = [&](const Piece& piece) -> std::optional<Piece> {
      const RowIndex::Place same{piece.output, piece.start};
      const Rows::Row real = row_at(side, piece, false);
      const double within = Tolerance::watched_row_margin * real_error_;
      auto place = output(side, piece.output).value
                       ? exact.find(row_at(side, piece, true), piece.length, Tolerance::same_row, same)
                       : traced.find(real, piece.length, within, same);
      // A traced row that has a traced counterpart in its place must not find a watched one by chance.
      if (!place && !(output(side, piece.output).value && has_traced_twin(side, piece)))
        place = watched.find(real, piece.length, within, same);
      return place ? std::optional(Piece{place->owner, place->row, piece.length}) : std::nullopt;
    };
    std::vector<Piece> rest;
    for (int number = 0; number < std::ssize(outputs_[side]) && !by_element; ++number)
      std::ranges::copy(pieces(side, number, false), std::back_inserter(rest_[side]));
    for (const Piece& row : rest_[side]) {
      const bool splits = by_element && !output(side, row.output).real.elements.empty() && !has_like_row(side, row);
      for (std::int64_t start = row.start; start < row.start + row.length; start += splits ? 1 : row.length) {
        const Piece piece{row.output, start, splits ? 1 : row.length};
        const std::optional<Piece> twin = splits || !by_element ? find(piece) : std::nullopt;
        twin ? add_match(side, piece, *twin) : rest.push_back(piece);
      }
    }
    unmatched_rows_[side] = by_element ? unmatched_rows_[side] : rest;
    rest_[side] = std::move(rest);
  }

  /// Whether the sides give their outputs alike up to this one, so that its counterpart is that in its place.
  bool has_traced_twin(Which side, const Piece& piece) const {
    const Which other = opposite(side);
    return piece.output < std::ssize(outputs_[other]) && output(other, piece.output).value &&
           output(other, piece.output).real.whole.shape == output(side, piece.output).real.whole.shape;
  }

  /// Rows of one width that both sides have left over stay rows, unless some other width may be the same rows unpadded.
  bool has_like_row(Which side, const Piece& row) const {
    const auto is_like = [&](const Piece& other) { return other.length == row.length; };
    return row.length > 1 && !unmatched_rows_[opposite(side)].empty() &&
           std::ranges::all_of(both_sides, [&](Which each) { return widths_of(each).size() == 1; }) &&
           is_like(unmatched_rows_[opposite(side)].front());
  }

  const std::set<std::int64_t>& widths_of(Which side) const {
    for (const Piece& piece : widths_[side].empty() ? std::span(unmatched_rows_[side]) : std::span<const Piece>())
      widths_[side].insert(piece.length);
    return widths_[side];
  }

  void add_match(Which side, const Piece& own, const Piece& twin) {
    Both<Piece> pair{own, own};
    pair[opposite(side)] = twin;
    matches_.insert(pair);
    // Zeros are padding on both sides, and show nothing.
    if (row_at(side, own, false)[1] == 0) return;
    links_.emplace(line(Which::left, pair.left.output), line(Which::right, pair.right.output));
    for (const Which each : both_sides) matched_[each].insert(pair[each].output);
    if (is_traced(pair)) pairs_.insert(pair);
  }

  /// What follows other picks is of other prefixes. Shadows pick alike, so their rows are still matched where they can
  /// be.
  void find_tie() {
    for (const Both<Piece>& pair : matches_) {
      const auto choice = [&](Which side) {
        const Output& own = output(side, pair[side].output);
        return pair[side].length == own.real.width() && own.choices.size() == own.real.rows.size()
                   ? own.choices[pair[side].start / pair[side].length]
                   : -1;
      };
      const Both<const Output*> outputs{&output(Which::left, pair.left.output),
                                        &output(Which::right, pair.right.output)};
      if (std::ranges::min(both_sides | std::views::transform(choice)) < 0 ||
          choice(Which::left) == choice(Which::right) || outputs.left->luck != outputs.right->luck)
        continue;
      const auto is_later = [&](Which side, const Piece& piece) {
        return output(side, piece.output).step > outputs[side]->step;
      };
      for (const Which side : both_sides) std::erase_if(rest_[side], std::bind_front(is_later, side));
      found_.tie = outputs.left->step;
      return;
    }
  }

  void add_pair(const Both<Piece>& pair) {
    if (is_traced(pair)) {
      pairs_.insert(pair);
      return;
    }
    const Both<std::int64_t> steps{output(Which::left, pair.left.output).step,
                                   output(Which::right, pair.right.output).step};
    found_.first_doubt = std::min(found_.first_doubt.value_or(steps), steps);
    for (const Which side : both_sides) found_.last_doubt[side] = std::max(found_.last_doubt[side], steps[side]);
  }

  /// An export that has all the rows of one of the same shape, but in another order, is held against it as a whole.
  void pair_reordered() {
    std::map<std::pair<int, int>, std::pair<std::set<Piece>, bool>> covered;
    for (const auto& [ours, theirs] : matches_) {
      auto& [own, moved] = covered[{ours.output, theirs.output}];
      own.insert(ours);
      moved =
          moved || (ours.start != theirs.start && !matches_.contains({ours, {theirs.output, ours.start, ours.length}}));
    }
    for (const auto& [numbers, cover] : covered) {
      const Both<const Output*> outputs{&output(Which::left, numbers.first), &output(Which::right, numbers.second)};
      const std::int64_t count = outputs.left->real.whole.shape.count();
      if (cover.second && outputs.left->role == Role::exported &&
          outputs.left->real.whole.shape == outputs.right->real.whole.shape &&
          std::ssize(cover.first) * cover.first.begin()->length == count)
        add_pair({{numbers.first, 0, count}, {numbers.second, 0, count}});
    }
  }

  /// Of one line and one length.
  using Kind = std::pair<Source, std::int64_t>;

  bool is_linked(Which side, const Source& own) const {
    return std::ranges::any_of(
        links_, [&](const auto& link) { return (side == Which::left ? link.first : link.second) == own; });
  }

  void pair_the_rest() {
    Both<std::map<Kind, std::vector<Piece>>> kinds;
    for (const Which side : both_sides) {
      for (const Piece& piece : rest_[side]) kinds[side][{line(side, piece.output), piece.length}].push_back(piece);
    }
    Both<std::set<Source>> paired;
    for (const auto& [our_kind, ours] : kinds.left) {
      for (const auto& [their_kind, theirs] : kinds.right) {
        // Single numbers may be anything, so their lines must have agreed elsewhere, or have nothing else to be.
        const bool are_related =
            our_kind.second > 1 || links_.contains({our_kind.first, their_kind.first}) ||
            are_alike(ours.front(), theirs.front()) ||
            (!is_linked(Which::left, our_kind.first) && !is_linked(Which::right, their_kind.first) &&
             (ours.size() == theirs.size() || is_longer(ours.front(), theirs.front())));
        // What one side gives out has its counterpart in the same shape, if there is one, and not in mere scores.
        const bool has_better =
            !are_alike(ours.front(), theirs.front()) &&
            output(Which::left, ours.front().output).role != output(Which::right, theirs.front().output).role &&
            (has_like(kinds.left, Which::left, theirs.front()) || has_like(kinds.right, Which::right, ours.front()));
        if (our_kind.second != their_kind.second || !are_related || has_better) continue;
        pair_up({ours, theirs});
        paired.left.insert(our_kind.first);
        paired.right.insert(their_kind.first);
      }
    }
    for (const Which side : both_sides) {
      for (const Piece& piece : rest_[side]) {
        if (!paired[side].contains(line(side, piece.output))) note_alone(side, piece.output);
      }
    }
  }

  bool are_alike(const Piece& ours, const Piece& theirs) const {
    return output(Which::left, ours.output).real.whole.shape == output(Which::right, theirs.output).real.whole.shape;
  }

  bool has_like(const std::map<Kind, std::vector<Piece>>& kinds, Which side, const Piece& other) const {
    return std::ranges::any_of(std::views::values(kinds), [&](const std::vector<Piece>& own) {
      return own.front().length == other.length &&
             (side == Which::left ? are_alike(own.front(), other) : are_alike(other, own.front()));
    });
  }

  /// Neither is a lone number, such as a sum of what the other side has in full.
  bool is_longer(const Piece& ours, const Piece& theirs) const {
    return output(Which::left, ours.output).real.whole.shape.count() > 1 &&
           output(Which::right, theirs.output).real.whole.shape.count() > 1;
  }

  void pair_up(const Both<std::vector<Piece>>& rest) {
    const Which fewer = rest.left.size() <= rest.right.size() ? Which::left : Which::right;
    const std::vector<Piece>& others = rest[opposite(fewer)];
    const bool in_order =
        rest.left.size() == rest.right.size() && (others[0].length == 1 || are_alike(rest.left[0], rest.right[0]));
    RowIndex index;
    for (int place = 0; place < std::ssize(others) && !in_order; ++place)
      index.add(row_at(opposite(fewer), others[place], false), others[place].length, {place, 0});
    std::vector<std::size_t> twins;
    for (const Piece& own : rest[fewer]) {
      const auto near = index.find(row_at(fewer, own, false), own.length, near_row);
      twins.push_back(near ? near->owner : twins.size());
    }
    // Rows of a few classes' scores are near each other by chance, which shows when two find the same.
    if (twins.size() == others.size() && std::set(twins.begin(), twins.end()).size() < twins.size())
      std::iota(twins.begin(), twins.end(), 0);
    for (std::size_t place = 0; place < twins.size(); ++place) {
      Both<Piece> pair{rest[fewer][place], rest[fewer][place]};
      pair[opposite(fewer)] = others[twins[place]];
      add_pair(pair);
    }
  }

  void note_alone(Which side, int number) {
    if (matched_[side].contains(number) || output(side, number).role == Role::result) return;
    const bool goes_on = is_linked(side, line(side, number)) && number > *matched_[side].rbegin();
    if (goes_on && scripts_[opposite(side)]->step().ended && !found_.tie && !found_.ended)
      found_.ended = {opposite(side), output(side, number).step};
    if (!is_linked(side, line(side, number)) && output(side, number).role == Role::exported)
      found_.uncompared[side].insert(line(side, number));
  }

  /// The values of a side that gives only some of an output's elements are left to be selected.
  Result result_for(std::vector<Both<Piece>> pairs,
                    Both<std::vector<std::pair<Value, std::vector<std::int64_t>>>>& spans) {
    const Both<Piece> longest = std::ranges::max(pairs, {}, [](const Both<Piece>& pair) { return pair.left.length; });
    if (longest.left.length == output(Which::left, longest.left.output).real.whole.shape.count()) pairs = {longest};
    const auto gap = [&](const Both<Piece>& pair) { return !matches_.contains(pair); };
    const auto first = std::ranges::find_if(pairs, gap);
    const Source name = line(Which::left, longest.left.output);
    Result result{.key = {Group::output, to_string(name), ++counts_[name]}};
    for (const Which side : both_sides) {
      const Output& own = output(side, longest[side].output);
      std::vector<std::int64_t> runs;
      for (const Both<Piece>& pair : pairs) {
        if (!runs.empty() && runs[runs.size() - 2] + runs.back() == pair[side].start) {
          runs.back() += pair[side].length;
        } else {
          runs.insert(runs.end(), {pair[side].start, pair[side].length});
        }
      }
      if (runs == std::vector<std::int64_t>{0, own.real.whole.shape.count()}) {
        result.values[side] = {*own.value};
      } else {
        spans[side].emplace_back(*own.value, std::move(runs));
      }
      const Piece& shown = (first == pairs.end() ? longest : *first)[side];
      result.lines[side] = innermost(own.site->lines);
      result.places[side] = {own.step, shown.start / (own.real.rows.size() > 1 ? own.real.width() : shown.length)};
    }
    return result;
  }

  Both<Script*> scripts_;
  Both<std::vector<const Output*>> outputs_;
  double real_error_ = ulp;
  /// All that are the same, and what is to be judged: the traced ones among those, and what is left over.
  std::set<Both<Piece>> matches_;
  std::set<Both<Piece>> pairs_;
  /// The lines, and the outputs, that have some of the matches.
  std::set<std::pair<Source, Source>> links_;
  Both<std::set<int>> matched_;
  Both<std::vector<Piece>> rest_;
  /// What was left before rows were split into elements.
  Both<std::vector<Piece>> unmatched_rows_;
  mutable Both<std::set<std::int64_t>> widths_;
  std::map<Source, int> counts_;
  PairedOutputs found_;
};

/// Classes and tokens have no rows to go by, so they are paired where both sides give them in the same shapes.
void pair_whole_numbers(const Both<Script*>& scripts, PairedOutputs& found) {
  Both<std::vector<const Output*>> outputs;
  for (const Which side : both_sides) {
    for (const Output& output : scripts[side]->step().outputs) {
      if (!output.is_float() && output.role == Role::exported) outputs[side].push_back(&output);
    }
  }
  const auto shape = [](const Output* output) { return output->real.whole.shape; };
  if (!std::ranges::equal(outputs.left, outputs.right, {}, shape, shape)) return;
  for (std::size_t place = 0; place < outputs.left.size(); ++place) {
    const Output& ours = *outputs.left[place];
    const Output& theirs = *outputs.right[place];
    if (found.tie && ours.step >= *found.tie) return;
    if (ours.value && theirs.value) {
      const Source line = innermost(ours.site->lines);
      const std::vector<double>& elements = scripts.left->rows(*ours.value).elements;
      const std::int64_t row =
          std::ranges::mismatch(elements, scripts.right->rows(*theirs.value).elements).in1 - elements.begin();
      found.results[std::max(ours.step, theirs.step)].push_back(
          {.key = {Group::output, to_string(line) + "/whole", static_cast<int>(place) + 1},
           .values = {{*ours.value}, {*theirs.value}},
           .lines = {line, innermost(theirs.site->lines)},
           .places = {{ours.step, row}, {theirs.step, row}}});
    } else if (!same_values(ours.real.whole.values, theirs.real.whole.values)) {
      const Both<std::int64_t> steps{ours.step, theirs.step};
      found.first_doubt = std::min(found.first_doubt.value_or(steps), steps);
      for (const Which side : both_sides) found.last_doubt[side] = std::max(found.last_doubt[side], steps[side]);
    }
  }
}

}  // namespace

PairedOutputs pair_outputs(const Both<Script*>& scripts) {
  PairedOutputs found = OutputPairing(scripts, Role::decider).finish();
  // Less sure outputs stand in where the sides have no floats in common that are traced.
  for (const Role last : {Role::ranking, Role::result}) {
    if (!found.results.empty() || found.first_doubt) break;
    found = OutputPairing(scripts, last).finish();
  }
  pair_whole_numbers(scripts, found);
  return found;
}

}  // namespace lockstep::parity::script
