#include <algorithm>

#include "diagnosis/alignment.hpp"
#include "report/tell/tell.hpp"

namespace lockstep::parity {
namespace {

std::string deeds_sentence(const OtherOps& ops, const Texts& values, Which side) {
  const auto deed = [&](Which each) {
    return text(ops.branches[each].functions.empty() ? "takes " : "runs ", values[each]);
  };
  if (ops.branches[side].functions.empty() && !ops.branches[opposite(side)].functions.empty() &&
      ops.branches[side].passes_on)
    side = opposite(side);
  const Branch& lesser = ops.branches[opposite(side)];
  if (lesser.is_idle)
    return text("Both sides run this line, but ", values[side], " changes its input only on the ", side, '.');
  if (lesser.functions.empty() && (lesser.passes_on || !lesser.operand))
    return text("Only the ", side, ' ', deed(side), " here.");
  if (values.left == values.right)
    return text("Both sides use ", values.left, " here, but with other arguments or in another order.");
  return text("Here the left ", deed(Which::left), ", where the right ", deed(Which::right), '.');
}

}  // namespace

Cause tell(const OtherOps& ops, const Finding& finding) {
  using Role = OtherOps::Role;
  Texts values = each(ops.branches, [&](const Branch& branch, const Branch& /*other*/) -> std::string {
    if (ops.role == Role::optimizer && branch.functions[0].empty()) return "an update by hand";
    if (!branch.functions.empty()) return detail::list_some(branch.functions, 5);
    return branch.is_idle     ? "no effect"
           : branch.passes_on ? "nothing"
           : branch.operand   ? operand_text(*branch.operand)
                              : "absent";
  });
  const std::string factor = ops.factor ? text("The right's ", ops.role == Role::backward ? "gradient" : "result",
                                               " is ", rounded(*ops.factor, 6), " times the left's. ")
                                        : "";
  if (ops.role == Role::optimizer) {
    return cause(CauseKind::attribute, "optimizer", values,
                 text("The left is ", values.left, " and the right is ", values.right,
                      ", which make other updates from the same gradients."));
  }
  if (ops.role == Role::backward) {
    for (const Which side : both_sides)
      values[side] += ops.settings.empty() ? "" : " with " + settings_texts(ops.settings)[side];
    return cause(CauseKind::gradient, "backward pass", values,
                 factor + "The forward passes agree, but this op passes another gradient back.");
  }
  const std::string advice =
      text(factor, ops.reordered ? "The right's result has the left's elements in another order. " : "",
           deeds_sentence(ops, values, finding.side));
  if (ops.role == Role::draw) return cause(CauseKind::random, "random numbers", values, advice);
  return cause(ops.factor ? CauseKind::constant : CauseKind::structure, ops.role == Role::layer ? "layer" : "ops",
               values, advice);
}

Cause tell(const OtherArguments& call, const Finding& /*finding*/) {
  const std::string_view subject = call.is_layer ? "options" : "arguments";
  const bool shapes = !call.is_layer && call.results.left != call.results.right;
  const Texts values =
      shapes
          ? Texts{text(call.owner, ", giving ", call.results.left), text(call.owner, ", giving ", call.results.right)}
          : Texts{text(call.owner, " with these ", subject), text(call.owner, " with other ", subject)};
  return cause(CauseKind::structure, subject, values,
               text("Both sides use ", call.owner, ", but its ", subject,
                    " make it compute something else: compare them on these lines."));
}

Cause tell(const OtherInput& input, const Finding& /*finding*/) {
  const Texts values{operand_text(input.operands.left), operand_text(input.operands.right)};
  return cause(CauseKind::structure, "argument", values,
               text("Here ", input.owner.empty() ? "the step" : input.owner, " is given ", values.left,
                    " on the left, and ", values.right, " on the right."));
}

Cause tell(const SumAgainstMean& reduction, const Finding& /*finding*/) {
  Texts values{"sum", "sum"};
  values[reduction.mean] = "mean";
  return cause(CauseKind::structure, "reduction", values,
               text("The left takes the ", values.left, " here and the right the ", values.right, '.'));
}

Cause tell(const Broadcast& spread, const Finding& finding) {
  const auto& [one, other] = spread.operands;
  return cause(CauseKind::structure, "shapes",
               one_sided(finding, text(one, " with ", other, " gives ", spread.result), "no tensor of that size"),
               text("On the ", finding.side, ", ", spread.owner, " broadcasts ", one, " against ", other,
                    ", so every element meets every other."));
}

Cause tell(const KernelFault& fault, const Finding& finding) {
  using Kind = KernelFault::Kind;
  if (fault.kind == Kind::two_kernels) {
    return cause(CauseKind::kernel, "kernel of " + fault.name,
                 {"one implementation", "another, with other results for the same inputs"},
                 text("Each side has its own code for the op ", fault.name,
                      ", and their results differ: compare the two kernels."));
  }
  if (fault.kind == Kind::unsteady && !fault.found.defined()) {
    return cause(
        CauseKind::kernel, fault.name, {"some bits", "other bits"},
        text("From the same inputs, ", fault.name,
             " gives other bits in each run, as when threads add in no fixed order. The frameworks' switches for that "
             "are torch.use_deterministic_algorithms(True) and tf.config.experimental.enable_op_determinism()."));
  }
  if (!fault.found.defined()) {
    return cause(CauseKind::kernel, fault.name,
                 one_sided(finding, text("off by ", rounded(fault.error, 2), " of its size"), "not compared"),
                 text(finding.compiled ? "The compiled code's" : "Its real",
                      " result is not what f64 gives for the same inputs; rounding would explain ",
                      rounded(fault.noise, 2), '.'));
  }
  Texts values;
  values[finding.side] = data_text(fault.found, fault.expected);
  values[opposite(finding.side)] = data_text(fault.expected, fault.found);
  return cause(CauseKind::kernel, fault.name, values,
               fault.kind == Kind::unsteady
                   ? text("The op ", fault.name,
                          " gives other bits for the same inputs: its kernel must depend on nothing else.")
               : fault.kind == Kind::inaccurate
                   ? text("In f32 the op ", fault.name, " is further from its f64 result than rounding explains.")
                   : text("The ", finding.side, " side's own ops, replayed, do not give its ", fault.name,
                          ": look for a kernel that depends on more than its inputs."));
}

Cause tell(const OtherRule& rule, const Finding& /*finding*/) {
  const Texts values =
      each(rule.nodes, [](const std::optional<Node>& node, const std::optional<Node>& other) -> std::string {
        if (!node || node->kind == Node::Kind::result) return "returns here";
        if (node->kind == Node::Kind::argument) return "takes a further tensor";
        if (node->is_constant()) return "uses " + constant_text(*node, other.value_or(*node));
        if (!node->op) return "uses " + operand_text(*node);
        if (!other || !other->op || other->op->name != node->op->name) return text("runs ", function_of(*node));
        const std::vector<std::string_view> names = differing_attributes(*node->op, *other->op);
        return text("runs ", function_of(*node),
                    names.empty() ? " on other operands"
                                  : " with " + settings_texts(values_of(names, *node->op, *other->op)).left);
      });
  return cause(
      CauseKind::structure, "gradient rule", values,
      text("Where the two rules first part, the left's ", values.left, " and the right's ", values.right, '.'));
}

}  // namespace lockstep::parity
