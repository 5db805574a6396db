#include <algorithm>
#include <cmath>

#include "lockstep/detail/text.hpp"
#include "report/build.hpp"
#include "report/wording.hpp"

namespace lockstep::parity {
namespace {

using detail::list_some;
using ScriptKind = ScriptDifference::Kind;

/// `own` on the difference's side, and `other` on the other.
Cause one_sided(const ScriptDifference& what, CauseKind kind, std::string subject, const std::string& own,
                const std::string& other, std::string advice) {
  const bool left = what.side == Which::left;
  return {.kind = kind,
          .subject = std::move(subject),
          .left = left ? own : other,
          .right = left ? other : own,
          .advice = std::move(advice)};
}

std::string settings_on(const ScriptDifference& what, Which side) {
  if (what.settings.size() == 1) return what.settings[0].values[side];
  std::vector<std::string> parts;
  parts.reserve(what.settings.size());
  for (const HostSetting& setting : what.settings)
    parts.push_back(detail::text(setting.name, '=', setting.values[side]));
  return detail::join(parts);
}

std::string names_on(const ScriptDifference& what, Which side, std::string_view otherwise = "nothing") {
  return what.names[side].empty() || what.names[side][0].empty() ? std::string(otherwise)
                                                                 : list_some(what.names[side], 4);
}

std::string rule_on(const ScriptDifference& what, Which side) {
  return names_on(what, side, "no such op") + (what.settings.empty() ? "" : " with " + settings_on(what, side));
}

std::string numbers_on(const ScriptDifference& what, Which side) {
  std::vector<std::string> parts;
  for (const double number : what.numbers[side]) parts.push_back(rounded(std::abs(number) < 1e-9 ? 0 : number, 4));
  return list_some(parts, 8);
}

Cause other_settings(const ScriptDifference& what) {
  std::vector<std::string> names;
  names.reserve(what.settings.size());
  for (const HostSetting& setting : what.settings) names.push_back(setting.name);
  // What frameworks call the number that a tensor is added to or multiplied by.
  const bool is_number =
      names.size() == 1 && (names[0] == "other" || names[0] == "value" || names[0] == "y" || names[0] == "x");
  Cause told{.kind = is_number ? CauseKind::constant : CauseKind::attribute,
             .subject = is_number ? "constant" : detail::join(names),
             .left = settings_on(what, Which::left),
             .right = settings_on(what, Which::right)};
  told.advice = detail::text(what.owner, " is given ", is_number || names.size() > 1 ? "" : told.subject + '=',
                             told.left, " on the left and ", told.right, " on the right.");
  return told;
}

std::string factor_sentence(const ScriptDifference& what, std::string_view noun) {
  return what.factor ? detail::text("The right's ", noun, " is ", rounded(*what.factor, 6), " times the left's. ") : "";
}

Cause other_ops(const ScriptDifference& what) {
  Cause told{.subject = "ops", .left = names_on(what, Which::left), .right = names_on(what, Which::right)};
  told.advice = factor_sentence(what, "result");
  if (what.factor) told.kind = CauseKind::constant;
  if (what.reordered) told.advice += "The right's result has the left's elements in another order. ";
  if (what.names.left.empty() || what.names.right.empty()) {
    const Which side = what.names.left.empty() ? Which::right : Which::left;
    if (what.is_idle_on_other) (side == Which::left ? told.right : told.left) = "no effect";
    told.advice += what.is_idle_on_other ? detail::text("Both sides run this line, but ", names_on(what, side),
                                                        " changes its input only on the ", side, '.')
                                         : detail::text("At this point only the ", side, " changes the value, by ",
                                                        names_on(what, side), '.');
  } else if (told.left == told.right) {
    told.advice += detail::text("Both sides use ", told.left, " here, but with other arguments or in another order.");
  } else {
    told.advice +=
        detail::text("The left runs ", told.left, " here and the right ", told.right, ", and their results differ.");
  }
  return told;
}

std::string_view idle_text(ScriptDifference::Idle idle) {
  constexpr std::array<std::string_view, 4> reasons{"it has no such parameter", "it is frozen",
                                                    "it gets no gradient, not even a zero one", "no optimizer has it"};
  return reasons.at(static_cast<std::size_t>(idle));
}

std::string loader_text(const ScriptDifference& what) {
  const std::string name = what.settings.size() == 1 ? what.settings[0].name + '=' : "";
  return detail::text(" The left's loader has ", name, settings_on(what, Which::left), " and the right's ", name,
                      settings_on(what, Which::right), '.');
}

std::string remedy_sentence(const Remedy& remedy) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> changes{
      {{"with a sum and a mean exchanged in this line's ", ""},
       {"with the other sign in this line's ", ""},
       {"with another setting of this line's ", ""},
       {"without this line's ", ""},
       {"with two operands of this line's ", " exchanged"},
       {"with an operand of this line's ", " doubled or halved"},
       {"with another op in place of this line's ", ""},
       {"with another tensor given to this line's ", ""}}};
  const auto& [before, after] = changes.at(static_cast<std::size_t>(remedy.kind));
  return detail::text(" A replay of the ", remedy.side, ' ', before, remedy.op, after, " gave the ",
                      opposite(remedy.side), "'s values.");
}

std::string stretch_sentences(const ScriptDifference& what) {
  std::string sentences = what.remedy ? remedy_sentence(*what.remedy) : "";
  for (const Which side : both_sides) {
    if (what.stretch[side].size() < 2 || what.remedy) continue;
    std::vector<std::string> lines;
    for (const Source& line : what.stretch[side]) lines.push_back(to_string(line));
    sentences += detail::text(" The ", side, "'s part in it is on the lines ", list_some(lines, 8), '.');
  }
  return sentences;
}

Cause tell_kind(const ScriptDifference& what) {
  using detail::text;
  const Which side = what.side;
  const std::string left = names_on(what, Which::left, "an update by hand");
  const std::string right = names_on(what, Which::right, "an update by hand");
  switch (what.kind) {
    case ScriptKind::settings: return other_settings(what);
    case ScriptKind::convention: {
      const auto& [name, values] = what.settings.front();
      // A text without an argument's name says how the framework always does it.
      const bool can_be_set = values.left.find('=') != std::string::npos;
      return {
          .kind = CauseKind::attribute,
          .subject = name,
          .left = values.left,
          .right = values.right,
          .advice =
              can_be_set
                  ? text("The two frameworks' ", name, " of ", what.owner, " differ.",
                         name == "momentum" && what.owner.ends_with("Normalization")
                             ? " PyTorch's momentum is the share of the new batch, and Keras's the share that is kept."
                             : "")
                  : text("Neither framework has a setting for this in ", what.owner, '.')};
    }
    case ScriptKind::layer_class:
      return {.subject = "layer",
              .left = left,
              .right = right,
              .advice = text("The left has ", left, " where the right has ", right, '.')};
    case ScriptKind::optimizer_class:
      return {.kind = CauseKind::attribute,
              .subject = "optimizer",
              .left = left,
              .right = right,
              .advice = text("The left is ", left, " and the right is ", right,
                             ", which make other updates from the same gradients.")};
    case ScriptKind::phase:
      return one_sided(what, CauseKind::phase, "phase", "eval", "train",
                       text("On the ", side, ", ", what.owner, " is in eval mode during this training step."));
    case ScriptKind::ops: return other_ops(what);
    case ScriptKind::operand:
      return {.subject = "argument of " + what.owner,
              .left = "from " + names_on(what, Which::left),
              .right = "from " + names_on(what, Which::right),
              .advice = text("Both sides have the same tensors so far, but give ", what.owner, " different ones.")};
    case ScriptKind::data:
      return {.kind = CauseKind::constant,
              .subject = "values",
              .left = left,
              .right = left == right ? right + ", with other values" : right,
              .advice =
                  "These values come from outside the framework's ops, such as NumPy, a file or a loader's workers, "
                  "and already differ there."};
    case ScriptKind::distribution: {
      const auto draw = [&](Which each) {
        return what.settings.empty()
                   ? names_on(what, each)
                   : text(names_on(what, each), '(', what.settings.size() == 1 ? what.settings[0].name + '=' : "",
                          settings_on(what, each), ')');
      };
      return {
          .kind = CauseKind::random,
          .subject = "distribution",
          .left = draw(Which::left),
          .right = draw(Which::right),
          .advice = text("The left draws from ", draw(Which::left), " and the right from ", draw(Which::right), '.')};
    }
    case ScriptKind::seed:
      return {.kind = CauseKind::random,
              .subject = "seed",
              .left = left,
              .right = right,
              .advice = "The same draw gives other numbers, since its generator has another seed."};
    case ScriptKind::draw_order:
      return one_sided(what, CauseKind::random, "random numbers", "other numbers", "other numbers",
                       "The seeds are equal, but the generators are in other states: one side has drawn more or in "
                       "another order, or has not restored its state.");
    case ScriptKind::gradient_stop:
      return one_sided(
          what, CauseKind::gradient, "gradient", "stopped by " + what.owner, "flows",
          text("The forward passes agree, but on the ", side, " no gradient flows back through this value."));
    case ScriptKind::gradient_kept:
      return one_sided(
          what, CauseKind::gradient, "gradient", "added to an earlier one", "cleared first",
          text("The ", side,
               "'s gradients are not cleared before this backward pass, as zero_grad() would, so they pile up."));
    case ScriptKind::gradient_rule:
      return {.kind = CauseKind::gradient,
              .subject = "backward pass",
              .left = rule_on(what, Which::left),
              .right = rule_on(what, Which::right),
              .advice = what.factor ? text("The right's gradient is ", rounded(*what.factor, 6), " times the left's.")
                                    : "The forward passes agree, but this op passes another gradient back."};
    case ScriptKind::not_updated:
      return one_sided(what, CauseKind::state_write, "updates", "none", "trained",
                       text("The ", side, " does not train ", what.owner, ": ", idle_text(what.idle), '.'));
    case ScriptKind::optimizer_state:
      return one_sided(
          what, CauseKind::initial_state, what.owner + "'s state", "new, or loaded otherwise", "carried on",
          text("The ", side,
               "'s optimizer does not go on from the moments that it had: its state is new, or another was loaded."));
    case ScriptKind::recomputed:
      return one_sided(what, CauseKind::state_write, "moving statistics", "updated again in the backward pass",
                       "updated once",
                       text("Checkpointing on the ", side, " runs ", what.owner,
                            " a second time, which updates its statistics twice."));
    case ScriptKind::redrawn:
      return one_sided(what, CauseKind::random, "random numbers", "drawn again in the backward pass", "drawn once",
                       text("Checkpointing on the ", side, " runs ", what.owner,
                            " a second time with other numbers, so its gradient is that of another mask."));
    case ScriptKind::other_examples:
      return one_sided(what, CauseKind::data, "batch", "parts with other examples", "whole",
                       text("Together, the parts that the ", side, " takes are not the ", opposite(side),
                            "'s batch: they hold other examples.", what.settings.empty() ? "" : loader_text(what)));
    case ScriptKind::loader:
      return {.kind = CauseKind::data,
              .subject = "batches",
              .left = settings_on(what, Which::left),
              .right = settings_on(what, Which::right),
              .advice = "The sides are given other examples." + loader_text(what)};
    case ScriptKind::unreduced:
      return one_sided(what, CauseKind::gradient, "gradient", "each rank's own", "of the whole batch",
                       text("On the ", side,
                            " no all-reduce lies between this forward pass's gradients and the update, so "
                            "each rank trains on its own part of the batch."));
    case ScriptKind::broadcast: {
      const std::vector<std::string>& shapes = what.names[side];
      return one_sided(what, CauseKind::structure, "shapes",
                       text(shapes.at(0), " with ", shapes.at(1), " gives ", shapes.at(2)), "no tensor of that size",
                       text("On the ", side, ", ", what.owner, " broadcasts ", shapes[0], " against ", shapes[1],
                            ", so every element meets every other."));
    }
    case ScriptKind::scaled_loss: {
      const std::string factor = rounded(what.factor.value_or(1), 6);
      return one_sided(
          what, CauseKind::gradient, "loss scale", factor, "1",
          text("The ", side, " goes backward from ", factor, " times the loss, ",
               what.owner.empty() ? "and its update gets other gradients than the unscaled ones."
                                  : text("and ", what.owner, " takes its gradients before they are unscaled.")));
    }
    case ScriptKind::untied:
      return one_sided(what, CauseKind::structure, "tied weights", "two tensors", "one tensor",
                       text("The ", side, " trains ", detail::join(what.names[side], " and "), " apart. On the ",
                            opposite(side), " they are tied, and share their storage."));
    case ScriptKind::further_call:
      return one_sided(
          what, CauseKind::state_write, "moving statistics", "updated by this call", "left alone",
          text("Only the ", side, " runs ", what.owner, " here while it is training, which updates its statistics."));
    case ScriptKind::part_weights:
      return {.kind = CauseKind::gradient,
              .subject = "weights of the batch's parts",
              .left = numbers_on(what, Which::left),
              .right = numbers_on(what, Which::right),
              .advice = text("The ", side, " adds up its parts' gradients with the weights ", numbers_on(what, side),
                             ", and the ", opposite(side), "'s gradient needs ", numbers_on(what, opposite(side)),
                             ", which are the parts' shares of its loss.")};
    case ScriptKind::mixes_examples:
      return one_sided(
          what, CauseKind::structure, "batch", "in parts", "whole",
          text("What ", what.owner,
               " gives for an example depends on the rest of its batch, so parts do not add up to the whole."));
    case ScriptKind::wrong_gradient: {
      const Both<std::string> slopes{text("slope ", rounded(what.numbers.left[0], 5), " by the backward pass"),
                                     text("slope ", rounded(what.numbers.right[0], 5), " by finite differences")};
      return {
          .kind = CauseKind::gradient,
          .subject = what.owner.empty() ? "gradient rule" : "gradient of " + what.owner,
          .left = slopes[what.is_against_other ? side : Which::left],
          .right = slopes[what.is_against_other ? opposite(side) : Which::right],
          .advice = text(what.numbers.left[0] == 0
                             ? "No gradient comes back through this op."
                             : text("Its gradient is ", rounded(what.numbers.left[0] / what.numbers.right[0], 4),
                                    " times the true slope along one direction."),
                         what.is_against_other
                             ? ""
                             : " If that is meant, as in a straight-through estimator, give this line to --ignore.")};
    }
    case ScriptKind::inaccurate:
      return one_sided(what, CauseKind::kernel, what.owner,
                       text("off by ", rounded(what.numbers[side][0], 2), " of its size"), "not compared",
                       text(what.compiled ? "The compiled code's" : "Its real",
                            " result is not what f64 gives for the same inputs; rounding would explain ",
                            rounded(what.numbers[side][1], 2), '.'));
  }
  return {};
}

}  // namespace

Cause cause_of(const ScriptDifference& what, bool one_script) {
  Cause told = tell_kind(what);
  if (what.stage == ScriptDifference::Stage::first_values) told.kind = CauseKind::initial_state;
  if (what.stage == ScriptDifference::Stage::data) told.kind = CauseKind::data;
  told.advice += stretch_sentences(what);
  if (what.resumed)
    told.advice +=
        detail::text(" The ", *what.resumed, " has loaded its optimizer's state, which does not hold its scheduler's.");
  const bool is_value = told.kind == CauseKind::attribute || told.kind == CauseKind::constant ||
                        (told.kind == CauseKind::data && one_script);
  if (what.compiled && is_value) {
    if (one_script) told.kind = CauseKind::stale_trace;
    told.advice += detail::text(" If the code is the same, the ", *what.compiled,
                                "'s compiled graph has kept a Python value from an earlier call.");
  }
  return told;
}

std::string text_of(const ScriptNote& note) {
  using detail::text;
  switch (note.kind) {
    case ScriptNote::Kind::shared_draws:
      return "The compiled code was made to share eager code's random draws. Run alone, it draws other numbers.";
    case ScriptNote::Kind::shared_start:
      return text("Two frameworks draw other numbers, so the ", note.side, " was given the ", opposite(note.side),
                  "'s first weights, batches and random masks. How each makes those is not judged.");
    case ScriptNote::Kind::uncompiled:
      return text(
          "The graph called at ", note.source, " ran op by op, ",
          note.name.empty() ? "to share eager code's random draws" : text("since its ", note.name, " cannot run twice"),
          ". What it computes is judged, but not what a compiler makes of it.");
    case ScriptNote::Kind::unwatched:
      return text("The graph called at ", note.source,
                  " runs only when it is compiled, and its results were taken as they came: ", note.name);
    case ScriptNote::Kind::unjudged_op:
      return text("The op ", note.name, note.source ? text(" (", note.source, ')') : "",
                  " could not be computed in f64 and keeps its rounded result, so a fault inside it, or as small as "
                  "its rounding, is not judged.");
    case ScriptNote::Kind::never_updated:
      return text("The optimizer made at ", note.source, " never updated, so nothing of it was compared.");
    case ScriptNote::Kind::ended:
      return text("The ", note.side, " ended after ", counted(note.number, "step"), " while the other went on.");
    case ScriptNote::Kind::failed: return text("After step ", note.number, ", ", note.name);
    case ScriptNote::Kind::unseen_write:
      return text("On the ", note.side,
                  ", something that the check cannot see, such as a kernel that writes through a "
                  "pointer, wrote a tensor",
                  note.source ? text(" of ", note.source) : "",
                  ". Its values were taken as they came, so how they were made is not judged.");
    case ScriptNote::Kind::unreproduced:
      return text("The ops that the check sees do not give the real ", note.name,
                  ". The sides have the same bits, but their own arithmetic is not judged.");
    case ScriptNote::Kind::unseeded:
      return text(
          note.number == 2 ? "Each side" : text("The ", note.side), " draws from ", detail::join(note.names),
          " without a seed of its own, so the check supplied one. Run alone, it draws other numbers each time.");
    case ScriptNote::Kind::uncompared:
      return text("Not compared, since it feeds no loss and the ", opposite(note.side), " has nothing like it: the ",
                  note.side, "'s ", list_some(note.names), '.');
    case ScriptNote::Kind::overflow:
      return text("The ", note.side, "'s loss scaler skipped ", counted(note.number, "update"),
                  " whose gradients overflowed. Those count as no step, and their batches train nothing.");
    case ScriptNote::Kind::regrouped:
      return "Some weights hold the same numbers in other groups or layouts. They were compared together, by their "
             "sums and sums of squares.";
    case ScriptNote::Kind::losses_apart:
      return "The sides make other numbers of backward passes, so their losses were not compared; their summed "
             "gradients were.";
    case ScriptNote::Kind::losses_scaled:
      return "The losses are scaled, shared out or ordered in other ways, so they were not compared; the gradients "
             "that each update used were.";
    case ScriptNote::Kind::by_hand:
      return "Only one side updates by hand, so they are seen at other moments. Gradients that give the same weights "
             "were not compared, and an average of the weights only at the end.";
    case ScriptNote::Kind::ranks:
      return text("The ", note.side, " runs on ", note.number,
                  " ranks, and the first one's gradients and state were compared.");
    case ScriptNote::Kind::nothing_compiled:
      return "The script compiles nothing, so this shows that it repeats itself, and that its ops and gradients are "
             "right.";
    case ScriptNote::Kind::no_differences:
      return "No backward pass began at a scalar, so no gradient was held against finite differences.";
    case ScriptNote::Kind::out_of_reruns:
      return text("The reruns ended with ", counted(note.number, "edit"), " left to tell apart. --reruns allows more.");
    case ScriptNote::Kind::edits_do_not_mend:
      return "No rerun with the left's edits on the right made the sides agree. So they differ in something else, such "
             "as "
             "how they are launched or a library's version, or a side does not repeat itself.";
    case ScriptNote::Kind::edits_mend_the_start:
      return "With these edits the sides agree for longer, but then diverge for a reason that no edit removes.";
    case ScriptNote::Kind::ignored_gradient:
      return text("The gradient at ", note.source,
                  " is not the derivative, which is ignored. Gradients that pass through it were not judged.");
  }
  return {};
}

}  // namespace lockstep::parity
