#include "report/tell/tell.hpp"

namespace lockstep::parity {

Cause tell(const RankFault& fault, const Finding& finding) {
  using Kind = RankFault::Kind;
  const std::string whose = text("On the ", finding.side, ", ");
  const auto of_gradient = [&](const char* subject, const char* own, const char* other, const std::string& advice) {
    return cause(CauseKind::gradient, subject, one_sided(finding, own, other), whose + advice);
  };
  switch (fault.kind) {
    case Kind::spare_reduction:
      return of_gradient(
          "reduction", "one too many", "none",
          text("this ", fault.op,
               " combines values that are complete already. A replay without it gave the other side's."));
    case Kind::sum_for_mean:
      return of_gradient(
          "reduction", "sum", "mean",
          text("this ", fault.op, " sums over the ranks. A replay with their mean gave the other side's values."));
    case Kind::mean_for_sum:
      return of_gradient(
          "reduction", "mean", "sum",
          text("this ", fault.op, " averages over the ranks. A replay with their sum gave the other side's values."));
    case Kind::missing_reduction:
      return of_gradient("reduction", "missing", "whole",
                         text("each rank goes on with its own part of what ", fault.op,
                              " gives here. A replay with an all-reduce after it gave the other side's values."));
    case Kind::norm_of_shard:
      return of_gradient("gradient norm", "of each shard alone", "of all gradients",
                         "each rank takes the norm of only the gradients that it holds, and so clips by another "
                         "factor. A replay with the norm of all gave the other side's values.");
    case Kind::drifting_replica:
      return of_gradient(
          "replicated weight", "drifts apart", "one value",
          text("several ranks hold ", fault.op, ", and each updates it with its own gradient, so rank ",
               fault.rank.value_or(0), "'s copy drifts. A replay with an all-reduce of that gradient mended it."));
    case Kind::other_number:
      return cause(
          CauseKind::constant, "number",
          one_sided(finding, text(detail::attribute_text(fault.numbers.right), " on rank ", fault.rank.value_or(0)),
                    detail::attribute_text(fault.numbers.left)),
          text(whose, "one rank gives ", fault.op,
               " another number than the others do. A replay with theirs mended it."));
    case Kind::own_line:
      return cause(CauseKind::structure, "ops", one_sided(finding, fault.op, "none"),
                   text("Only ", fault.rank ? text("rank ", *fault.rank, " of ") : "", "the ", finding.side,
                        " runs this line."));
  }
  return {};
}

}  // namespace lockstep::parity
