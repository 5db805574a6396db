#include "lockstep/detail/text.hpp"
#include "report/build.hpp"
#include "report/wording.hpp"

namespace lockstep::parity {
namespace {

/// Each package has its name and its two versions.
std::string versions_text(const std::vector<std::string>& names) {
  std::vector<std::string> parts;
  for (std::size_t place = 0; place + 2 < names.size(); place += 3)
    parts.push_back(detail::text(names[place], ' ', names[place + 1], " against ", names[place + 2]));
  return detail::list_some(parts, 12);
}

std::string share_text(double share) { return rounded(100 * share, 2) + '%'; }

std::string growth_text(const ScriptNote& note) {
  std::vector<std::string> layers;
  layers.reserve(note.names.size());
  for (std::size_t place = 0; place < note.names.size(); ++place)
    layers.push_back(detail::text(note.names[place], " (from ", share_text(note.numbers.at(2 * place + 1)), " to ",
                                  share_text(note.numbers.at(2 * place + 2)), ')'));
  return detail::text("It differs by ", share_text(note.numbers.at(0)), " of its size.",
                      layers.empty() ? "" : " The difference grows most in " + detail::join(layers) + '.');
}

}  // namespace

std::string text_of(const ScriptNote& note) {
  using detail::list_some;
  using detail::text;
  switch (note.kind) {
    case ScriptNote::Kind::shared_draws:
      return "The compiled code was made to share eager code's random draws. Run alone, it draws other numbers.";
    case ScriptNote::Kind::shared_start:
      return text("Two frameworks draw other numbers, so the ", note.side, " was given the ", opposite(note.side),
                  "'s first weights, batches and random masks. How each makes those is not judged.");
    case ScriptNote::Kind::other_generators:
      return "The sides' devices or kernels draw other numbers from one seed, so the right's shadow was given the "
             "left's "
             "draws wherever seed, distribution and size were the same. Run alone, the two part as two seeds do.";
    case ScriptNote::Kind::unaudited:
      return text("What the compiler made of the graph called at ", note.source,
                  " could not be held against f64: ", note.name);
    case ScriptNote::Kind::beyond_capture:
      return text("Step ", note.number,
                  " does something new, and could not be judged, since a capture has only watched it. "
                  "Capture with --steps ",
                  note.number, " to judge it.");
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
                  " ranks. All were judged: shards as the tensors that they make up, and replicas against each other.");
    case ScriptNote::Kind::nothing_compiled:
      return "The script compiles nothing, so this shows that it repeats itself, and that its ops and gradients are "
             "right.";
    case ScriptNote::Kind::no_differences:
      return "No backward pass began at a scalar, so no gradient was held against finite differences.";
    case ScriptNote::Kind::other_packages:
      return text("The sides import other versions of packages: ", versions_text(note.names), '.');
    case ScriptNote::Kind::first_output:
      return text("The first example or token that differs is row ", note.numbers.at(1),
                  " of the left's output at step ", note.numbers.at(0), " (", note.names.at(0), "), and row ",
                  note.numbers.at(3), " of the right's at step ", note.numbers.at(2), " (", note.names.at(1),
                  "). Rows count from 0.");
    case ScriptNote::Kind::output_gap: return growth_text(note);
    case ScriptNote::Kind::uncompared_outputs:
      return text("Not compared, since the ", opposite(note.side), " gives nothing like it: what the ", note.side,
                  " takes out at ", list_some(note.names), '.');
    case ScriptNote::Kind::tie:
      return text("At step ", note.number,
                  " rounding made the sides pick other classes or tokens from the same scores. Later outputs were "
                  "compared only where their inputs were still equal.");
    case ScriptNote::Kind::only_predicts:
      return "No update had come when the scripts were stopped, so they were judged by their outputs. If they train "
             "later, --watch all waits for that.";
    case ScriptNote::Kind::shared_drift:
      return text("Rounding had parted the real runs by step ", note.number,
                  ", so from there on both shadows began each step that was judged from the left's state.");
    case ScriptNote::Kind::late_doubt:
      return text("Step ", note.number, " does something new, and could not be judged: ",
                  note.name.empty() ? "rounding has parted the runs, and they hold their state in other forms, so one "
                                      "cannot be given the other's."
                                    : note.name);
    case ScriptNote::Kind::fed_back:
      return text("The sides do other things at step ", note.number,
                  ", but that may be rounding: their bits had parted, and what the ", note.side,
                  " reads of its model in Python decides how it goes on.");
    case ScriptNote::Kind::too_many_late:
      return text("Too many watched steps do something new. From step ", note.number,
                  " on they were not judged; --steps judges every step.");
    case ScriptNote::Kind::listing:
      return text("The results depend on the order in which ", list_some(note.names),
                  " lists a folder: a rerun with that order reversed differed. Another disk may list it otherwise, so "
                  "sort the names.");
    case ScriptNote::Kind::out_of_reruns:
      return text("The reruns ended with ", counted(note.number, "edit"), " left to tell apart. --reruns allows more.");
    case ScriptNote::Kind::edits_do_not_mend:
      return "No rerun with the left's edits on the right made the sides agree. So they differ in something else, such "
             "as how they are launched or a library's version, or a side does not repeat itself.";
    case ScriptNote::Kind::edits_mend_the_start:
      return "With these edits the sides agree for longer, but then diverge for a reason that no edit removes.";
    case ScriptNote::Kind::ignored_gradient:
      return text("The gradient at ", note.source,
                  " is not the derivative, which is ignored. Gradients that pass through it were not judged.");
  }
  return {};
}

}  // namespace lockstep::parity
