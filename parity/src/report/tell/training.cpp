#include <algorithm>
#include <cmath>

#include "report/tell/tell.hpp"

namespace lockstep::parity {

Cause tell(const GradientStop& stop, const Finding& finding) {
  return cause(
      CauseKind::gradient, "gradient", one_sided(finding, "stopped by " + stop.how, "flows"),
      text("The forward passes agree, but on the ", finding.side, " no gradient flows back through this value."));
}

Cause tell(const GradientKept& /*kept*/, const Finding& finding) {
  return cause(CauseKind::gradient, "gradient", one_sided(finding, "added to an earlier one", "cleared first"),
               text("The ", finding.side,
                    "'s gradients are not cleared before this backward pass, as zero_grad() would, so they pile up."));
}

Cause tell(const WrongGradient& wrong, const Finding& finding) {
  const Texts slopes{text("slope ", rounded(wrong.by_backward, 5), " by the backward pass"),
                     text("slope ", rounded(wrong.by_differences, 5), " by finite differences")};
  return cause(
      CauseKind::gradient, wrong.op.empty() ? "gradient rule" : "gradient of " + wrong.op,
      wrong.is_against_other ? one_sided(finding, slopes.left, slopes.right) : slopes,
      text(wrong.by_backward == 0 ? "No gradient comes back through this op."
                                  : text("Its gradient is ", rounded(wrong.by_backward / wrong.by_differences, 4),
                                         " times the true slope along one direction."),
           wrong.is_against_other
               ? ""
               : " If that is meant, as in a straight-through estimator, give this line to --ignore."));
}

Cause tell(const ScaledLoss& scaled, const Finding& finding) {
  const std::string factor = rounded(scaled.factor, 6);
  return cause(CauseKind::gradient, "loss scale", one_sided(finding, factor, "1"),
               text("The ", finding.side, " goes backward from ", factor, " times the loss, ",
                    scaled.user.empty() ? "and its update gets other gradients than the unscaled ones."
                                        : text("and ", scaled.user, " takes its gradients before they are unscaled.")));
}

Cause tell(const WriteCount& writes, const Finding& finding) {
  const Which busier = writes.counts.left > writes.counts.right ? Which::left : Which::right;
  const Group group = writes.key.group;
  const bool random = group == Group::random;
  const std::string name = writes.key.path.substr(writes.key.path.rfind('/') + 1);
  const std::string_view noun = random ? "draw" : "update";
  const std::string what = group == Group::state ? "the moving statistics of " + finding.site
                           : random              ? finding.site
                                                 : writes.key.path;
  return cause(
      random ? CauseKind::random : CauseKind::state_write,
      random                    ? "draws"
      : group == Group::state   ? "moving statistics"
      : group == Group::control ? name
                                : "updates",
      each(writes.counts,
           [&](std::size_t count, std::size_t /*other*/) { return counted(static_cast<std::int64_t>(count), noun); }),
      text(how_often(random ? "draws from" : "updates", what, writes.counts), ". The ", busier, "'s line makes the ",
           noun, " that the ", opposite(busier), " lacks."));
}

Cause tell(const WriteOrder& order, const Finding& /*finding*/) {
  return cause(order.random ? CauseKind::random : CauseKind::state_write, "order",
               each(order.lines, [](const auto& lines,
                                    const auto& /*other*/) { return text(lines.first, ", then ", lines.second); }),
               text("These two ", order.random ? "draw from one stream" : "use the same variables",
                    ", and the sides run them in opposite orders: swap them on one side."));
}

Cause tell(const NotTrained& idle, const Finding& finding) {
  constexpr std::array<std::string_view, 4> reasons{"it has no such parameter", "it is frozen",
                                                    "it gets no gradient, not even a zero one", "no optimizer has it"};
  const bool is_frozen = idle.reason == NotTrained::Reason::frozen;
  return cause(CauseKind::state_write, is_frozen ? "freezing" : "updates",
               one_sided(finding, is_frozen ? "frozen" : "none", "trained"),
               text("The ", finding.side, " does not train ", idle.name, ": ",
                    reasons.at(static_cast<std::size_t>(idle.reason)), '.'));
}

Cause tell(const Untied& untied, const Finding& finding) {
  return cause(CauseKind::structure, "tied weights", one_sided(finding, "two tensors", "one tensor"),
               text("The ", finding.side, " trains ", untied.names.left, " and ", untied.names.right, " apart. On the ",
                    opposite(finding.side), " they are tied, and share their storage."));
}

Cause tell(const OptimizerRestart& restart, const Finding& finding) {
  return cause(
      CauseKind::initial_state, restart.optimizer + "'s state",
      one_sided(finding, "new, or loaded otherwise", "carried on"),
      text("The ", finding.side,
           "'s optimizer does not go on from the moments that it had: its state is new, or another was loaded."));
}

Cause tell(const FurtherCall& call, const Finding& finding) {
  if (!call.is_recomputed) {
    return cause(CauseKind::state_write, "moving statistics", one_sided(finding, "updated by this call", "left alone"),
                 text("Only the ", finding.side, " runs ", call.layer,
                      " here while it is training, which updates its statistics."));
  }
  const std::string again = text("Checkpointing on the ", finding.side, " runs ", call.layer, " a second time");
  return call.draws ? cause(CauseKind::random, "random numbers",
                            one_sided(finding, "drawn again in the backward pass", "drawn once"),
                            again + " with other numbers, so its gradient is that of another mask.")
                    : cause(CauseKind::state_write, "moving statistics",
                            one_sided(finding, "updated again in the backward pass", "updated once"),
                            again + ", which updates its statistics twice.");
}

Cause tell(const OtherStream& stream, const Finding& /*finding*/) {
  if (stream.seeds.left != stream.seeds.right)
    return cause(CauseKind::random, "seed", stream.seeds,
                 "The same draw gives other numbers, since its generator has another seed.");
  return cause(CauseKind::random, "random numbers", {"other numbers", "other numbers"},
               "The seeds are equal, but the generators are in other states: one side has drawn more or in another "
               "order, or has not restored its state.");
}

Cause tell(const Unseeded& unseeded, const Finding& /*finding*/) {
  if (unseeded.source == Unseeded::Source::changing_seed) {
    return cause(CauseKind::random, "seed", {"one seed", "another seed"},
                 "This line gives a generator another seed in each run, as one from the clock or the system does. Use "
                 "a fixed number.");
  }
  // The source, what this line does with it, and what seeds it.
  constexpr std::array<std::array<std::string_view, 3>, 5> words{
      {{"Python's random", "is the first to draw from",
        "random.seed before this line, also in a process that is forked"},
       {"NumPy's global generator", "is the first to draw from", "np.random.seed before this line"},
       {"a new generator", "makes",
        "a seed as its argument, as in default_rng(0) or Random(0); in a loader's worker, the worker's seed"},
       {"the framework's generator", "is the first to draw from",
        "torch.manual_seed or keras.utils.set_random_seed before this line"},
       {"the order of a set, or a string's hash", "depends on",
        "PYTHONHASHSEED=0 in the environment; sorted() gives a set one order too"}}};
  const auto& [source, deed, remedy] = words.at(static_cast<std::size_t>(unseeded.source));
  return cause(CauseKind::random, source, {"no seed", "no seed"},
               text("This line ", deed, ' ', source, ", which no seed decides. Two runs agree once it has one: use ",
                    remedy, '.'));
}

Cause tell(const PartWeights& parts, const Finding& finding) {
  const Which side = finding.side;
  if (parts.is_unreduced) {
    return cause(CauseKind::gradient, "gradient", one_sided(finding, "each rank's own", "of the whole batch"),
                 text("On the ", side,
                      " no all-reduce lies between this forward pass's gradients and the update, so each rank trains "
                      "on its own part of the batch."));
  }
  const Texts values =
      each(parts.weights, [](const std::vector<double>& weights, const std::vector<double>& /*other*/) {
        std::vector<std::string> texts(weights.size());
        std::ranges::transform(weights, texts.begin(),
                               [](double weight) { return rounded(std::abs(weight) < 1e-9 ? 0 : weight, 4); });
        return detail::list_some(texts, 8);
      });
  return cause(
      CauseKind::gradient, "weights of the batch's parts", values,
      text("The ", side, " adds up its parts' gradients with the weights ", values[side], ", and the ", opposite(side),
           "'s gradient needs ", values[opposite(side)], ", which are the parts' shares of its loss."));
}

Cause tell(const MixesExamples& mixing, const Finding& finding) {
  const std::string advice =
      text("What ", mixing.owner,
           " gives for an example depends on the rest of its batch, so parts do not add up to the whole.");
  if (!mixing.can_synchronise)
    return cause(CauseKind::structure, "batch", one_sided(finding, "in parts", "whole"), advice);
  return cause(CauseKind::attribute, "batch statistics",
               one_sided(finding, "statistics per replica", "statistics of the whole batch"),
               advice + " Use BatchStatistics::synchronised, and leave sync_norm true.");
}

Cause tell(const OtherExamples& examples, const Finding& finding) {
  return cause(CauseKind::data, "batch", one_sided(finding, "parts with other examples", "whole"),
               text("Together, the parts that the ", finding.side, " takes are not the ", opposite(finding.side),
                    "'s batch: they hold other examples.", loader_sentence(examples.loader_settings)));
}

}  // namespace lockstep::parity
