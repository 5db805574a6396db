#include <algorithm>
#include <charconv>

#include "diagnosis/alignment.hpp"
#include "lockstep/detail/text.hpp"
#include "report/build.hpp"
#include "report/edits.hpp"
#include "report/wording.hpp"

// One function for each kind of finding. The advice says what differs, and does not presume which side is wrong.
namespace lockstep::parity {
namespace {

using detail::text;
using Texts = Both<std::string>;

/// `tell` takes what one side has, and what the other has.
template <class Each, class Tell>
Texts each(const Both<Each>& both, const Tell& tell) {
  return {tell(both.left, both.right), tell(both.right, both.left)};
}

Cause cause(CauseKind kind, std::string_view subject, const Texts& values, const std::string& advice) {
  return {.kind = kind, .subject = std::string(subject), .left = values.left, .right = values.right, .advice = advice};
}

/// A setting that both sides have, with other values.
Cause mismatch(CauseKind kind, std::string_view subject, const Texts& values, std::string_view owner) {
  return cause(kind, subject, values,
               text("The ", subject, owner.empty() ? "" : " of ", owner, " is ", values.left, " on the left and ",
                    values.right, " on the right: give both the one that you mean."));
}

/// The shortest digits that give the same f32, so that 0.1F reads 0.1; more if `other` would read the same.
std::string number_text(double value, double other) {
  std::array<char, 32> letters{};
  const bool alike = value != other && static_cast<float>(value) == static_cast<float>(other);
  char* const end = letters.data() + letters.size();
  return {letters.data(),
          alike ? std::to_chars(letters.data(), end, value, std::chars_format::general).ptr
                : std::to_chars(letters.data(), end, static_cast<float>(value), std::chars_format::general).ptr};
}

/// One number, or the first that differs.
std::string data_text(const Tensor& data, const Tensor& other) {
  const std::vector<double> ours = data.to_vector();
  const std::vector<double> theirs = other.to_vector();
  const auto [here, there] = std::ranges::mismatch(ours, theirs);
  if (here == ours.end() || there == theirs.end() || data.shape() != other.shape())
    return ours.size() == 1 ? number_text(ours[0], ours[0]) : text("data of shape ", data.shape());
  return text(number_text(*here, *there),
              ours.size() == 1 ? "" : text(" at index ", here - ours.begin(), " of ", data.shape()));
}

std::string setting_text(const AttributeValue& value, const AttributeValue& other) {
  const auto* ours = std::get_if<double>(&value);
  const auto* theirs = std::get_if<double>(&other);
  return ours != nullptr && theirs != nullptr ? number_text(*ours, *theirs) : detail::attribute_text(value);
}

/// What users call an attribute.
std::string_view setting_name(std::string_view attribute) {
  return attribute == "before" || attribute == "after" ? "padding" : attribute == "key" ? "stream" : attribute;
}

std::string settings_text(const Node& node, const Node& other, const std::vector<std::string_view>& names) {
  std::vector<std::string> parts;
  for (const std::string_view name : names) {
    const bool labelled = names.size() > 1 || setting_name(name) != name;
    parts.push_back(text(labelled ? text(name, ' ') : "", setting_text(*node.op->find(name), *other.op->find(name))));
  }
  return detail::join(parts);
}

std::string_view function_of(const Node& node) {
  return node.place.function.empty() && node.op ? node.op->name : node.place.function;
}

std::string constant_text(const Node& node, const Node& other) {
  if (!node.op) return data_text(node.data, other.data.defined() ? other.data : node.data);
  return setting_text(node.op->attributes.front().value,
                      (other.is(Purpose::number) ? other : node).op->attributes.front().value);
}

/// Such as "the result of relu (net.cpp:7)".
std::string operand_text(const Node& node) {
  if (node.is_constant()) return text("the constant ", constant_text(node, node));
  if (node.kind == Node::Kind::gradient) return text("the gradient of ", node.variable->key.path);
  if (node.variable) return node.variable->key.path;
  if (node.key) return to_string(*node.key);
  if (node.kind == Node::Kind::boundary) return "a step's argument";
  const bool of_layer = !node.place.path.empty();
  return text("the result of ", function_of(node), " (", node.place.path, of_layer ? ", " : "", node.place.source, ')');
}

std::string times(std::size_t count) {
  return count == 0 ? "not at all" : count == 1 ? "once" : count == 2 ? "twice" : text(count, " times");
}

/// Such as "In a step the left updates norm once, and the right twice".
std::string how_often(std::string_view verb, std::string_view what, const Both<std::size_t>& counts) {
  return text("In a step the left ", verb, ' ', what, ' ', times(counts.left), ", and the right ", times(counts.right));
}

Cause tell(const OtherPhase& phase, const Finding& finding) {
  const Texts phases{text(phase.phases.left), text(phase.phases.right)};
  const std::string call = text(phase.layer, " is called in Phase::", phases.left,
                                " on the left and in Phase::", phases.right, " on the right");
  if (phase.changes_output())
    return cause(CauseKind::phase, "phase", phases, text("Here ", call, ": give both the phase that you mean."));
  return cause(CauseKind::state_write, "moving statistics", phases,
               text(how_often("updates the moving statistics of", finding.site, phase.updates), ". Here ", call,
                    ", and only Phase::train updates them."));
}

Cause tell(const OtherSetting& setting, const Finding& /*finding*/) {
  const Texts values = each(setting.nodes, [&](const Node& node, const Node& other) {
    return settings_text(node, other, setting.attributes);
  });
  return mismatch(setting.nodes.left.is(Purpose::draw) ? CauseKind::random : CauseKind::attribute,
                  setting_name(setting.attributes.front()), values, setting.owner);
}

Cause tell(const OtherConstant& constant, const Finding& /*finding*/) {
  const Texts values = each(constant.nodes, constant_text);
  if (constant.nodes.left.key) return mismatch(CauseKind::data, "batch", values, constant.nodes.left.key->path);
  if (constant.layer.empty()) return mismatch(CauseKind::constant, "constant", values, "");
  return cause(CauseKind::attribute, "setting", values,
               text("The options of ", constant.layer, " make it compute with ", values.left, " on the left and with ",
                    values.right, " on the right: give both the same options."));
}

Cause tell(const OtherVariable& variable, const Finding& finding) {
  const std::string name = variable.key.path.substr(variable.key.path.rfind('/') + 1);
  const auto& [left, right] = variable.values;
  if (left.shape() != right.shape())
    return mismatch(CauseKind::attribute, name + " shape", {text(left.shape()), text(right.shape())}, finding.site);
  const Texts values = each(variable.values, data_text);
  if (variable.key.group != Group::random) return mismatch(CauseKind::attribute, name, values, finding.site);
  return cause(CauseKind::random, "earlier draws", values,
               text("Before this step the left had drawn from ", finding.site, ' ', values.left,
                    " times and the right ", values.right, " times, so they now draw other numbers."));
}

Cause tell(const OtherFirstValues& first, const Finding& /*finding*/) {
  const Texts values = each(first.values, [](const Tensor& own, const Tensor& /*other*/) {
    return text("mean ", rounded(mean_of(own)), ", root mean square ", rounded(root_mean_square(own)));
  });
  return cause(CauseKind::initial_state, "first values", values,
               text("The sides start ", first.key.path,
                    " from other values: give both the same initializer, or load the same weights."));
}

Cause tell(const OtherName& name, const Finding& /*finding*/) {
  return cause(CauseKind::structure, "name", name.paths,
               text("What the left calls ", name.paths.left, " the right calls ", name.paths.right,
                    ": use one name, or check with --rename ", name.paths.right, '=', name.paths.left,
                    " (CheckOptions::rename)."));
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
                    names.empty() ? " on other operands" : " with " + settings_text(*node, *other, names));
      });
  return cause(
      CauseKind::structure, "gradient rule", values,
      text("Where the two rules first part, the left's ", values.left, " and the right's ", values.right, '.'));
}

Cause tell(const OtherOps& ops, const Finding& finding) {
  const Texts values = each(ops.branches, [](const Branch& branch, const Branch& /*other*/) -> std::string {
    if (!branch.functions.empty()) return detail::list_some(branch.functions, 5);
    return branch.passes_on ? "nothing" : branch.operand ? operand_text(*branch.operand) : "absent";
  });
  const Texts deeds = each(ops.branches, [&](const Branch& branch, const Branch& /*other*/) {
    return text(branch.functions.empty() ? "takes " : "runs ",
                &branch == &ops.branches.left ? values.left : values.right);
  });
  const Which side = finding.first;
  const Branch& lesser = ops.branches[opposite(side)];
  const bool lacks = lesser.functions.empty() && (lesser.passes_on || !lesser.operand);
  return cause(
      ops.random ? CauseKind::random : CauseKind::structure, ops.random ? "random numbers" : "ops", values,
      lacks ? text("Only the ", side, ' ', deeds[side], " here: remove that, or add it on the ", opposite(side), '.')
            : text("Here the left ", deeds.left, ", where the right ", deeds.right, ": write both as you mean it."));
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
                    " on the left, and ", values.right, " on the right: pass the same tensor."));
}

Cause tell(const OtherFactor& factor, const Finding& /*finding*/) {
  Texts values = each(factor.numbers, number_text);
  for (const Which side : both_sides) values[side].insert(0, factor.divides[side] ? "1 / " : "");
  return mismatch(CauseKind::constant, "factor", values, "");
}

Cause tell(const SumAgainstMean& reduction, const Finding& /*finding*/) {
  Texts values{"sum", "sum"};
  values[reduction.mean] = "mean";
  return cause(CauseKind::structure, "reduction", values,
               text("The left takes the ", values.left, " here and the right the ", values.right,
                    ": give both the one that you mean."));
}

Cause tell(const WriteCount& writes, const Finding& finding) {
  const Which busier = writes.counts.left > writes.counts.right ? Which::left : Which::right;
  if (writes.frozen) {
    Texts values{"frozen", "frozen"};
    values[busier] = "trained";
    return cause(CauseKind::state_write, "freezing", values,
                 text("The ", busier, " trains ", finding.site, " here, while the ", opposite(busier),
                      " has it frozen: freeze or thaw it on both sides."));
  }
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

Cause tell(const KernelFault& fault, const Finding& /*finding*/) {
  using Kind = KernelFault::Kind;
  if (fault.kind == Kind::two_kernels) {
    return cause(CauseKind::kernel, "kernel of " + fault.name,
                 {"one implementation", "another, with other results for the same inputs"},
                 text("Each side has its own code for the op ", fault.name,
                      ", and their results differ: compare the two kernels."));
  }
  Texts values;
  values[fault.side] = data_text(fault.found, fault.expected);
  values[opposite(fault.side)] = data_text(fault.expected, fault.found);
  return cause(CauseKind::kernel, fault.name, values,
               fault.kind == Kind::unsteady
                   ? text("The op ", fault.name,
                          " gives other bits for the same inputs: its kernel must depend on nothing else.")
               : fault.kind == Kind::inaccurate
                   ? text("In f32 the op ", fault.name, " is further from its f64 result than rounding explains.")
                   : text("The ", fault.side, " side's own ops, replayed, do not give its ", fault.name,
                          ": look for a kernel that depends on more than its inputs."));
}

Cause tell(const Convention& convention, const Finding& /*finding*/) {
  const Texts values = each(convention.values, setting_text);
  switch (convention.kind) {
    case Convention::Kind::attribute: return mismatch(CauseKind::attribute, convention.attribute, values, "");
    case Convention::Kind::learning_rate: return mismatch(CauseKind::attribute, "learning_rate", values, "");
    case Convention::Kind::padding: return mismatch(CauseKind::attribute, "padding", values, "");
    case Convention::Kind::factor: return mismatch(CauseKind::constant, "constant", values, "");
    case Convention::Kind::optimizer_factor: return mismatch(CauseKind::attribute, "setting", values, "the optimizer");
    case Convention::Kind::inner_gradient: break;
  }
  return cause(CauseKind::structure, "inner gradient", values,
               "In one run no gradient flows back through this gradient: look for an op without a second derivative, "
               "or a missing create_graph=True.");
}

Cause tell(const PerReplicaNorm& /*norm*/, const Finding& /*finding*/) {
  return cause(CauseKind::attribute, "batch statistics", {"statistics per replica", "statistics of the whole batch"},
               "Each rank normalizes with the mean and variance of its own shard; use BatchStatistics::synchronised, "
               "and leave sync_norm true.");
}

Cause tell(const Declared& declared, const Finding& /*finding*/) { return cause_of(declared); }

Cause tell(const Rounding& rounding, const Finding& /*finding*/) { return cause_of(rounding); }

Cause tell(const Edited& /*edited*/, const Finding& finding) { return cause_of(finding.edits); }

void call_it_stale(Cause& told, const Finding& finding) {
  const char* advice = told.kind == CauseKind::constant
                           ? "pass the value to the step as a tensor, or draw it from a Random"
                           : "pass what the host code branches on to the step as an argument";
  const auto* ops = std::get_if<OtherOps>(&finding.what);
  if (ops != nullptr && ops->branches[*finding.reused].passes_on)
    (finding.reused == Which::left ? told.left : told.right) = "lacks these ops";
  told.kind = CauseKind::stale_trace;
  told.advice =
      text("The graph still runs what the host code did when it was traced: ", advice, ", or use Retrace::always.");
}

}  // namespace

Cause cause_of(const Finding& finding, bool one_program) {
  const auto words = [&]<class What>(const What& what) {
    if constexpr (std::is_same_v<What, ScriptDifference>) {
      return cause_of(what, one_program);
    } else {
      return tell(what, finding);
    }
  };
  Cause told = std::visit(words, finding.what);
  if (finding.reused && one_program) call_it_stale(told, finding);
  // Between two programs, one that has changed cannot be told from two of which one is stale.
  if (finding.reused && !one_program)
    told.advice += text(" If the ", *finding.reused, " side's code changes here too, its trace is stale.");
  told.site = finding.site;
  std::set<std::string_view> seen{finding.site, ""};
  for (const std::string& site : finding.other_sites) {
    if (seen.insert(site).second) told.other_sites.push_back(site);
  }
  told.left_source = to_string(finding.sources.left);
  told.right_source = to_string(finding.sources.right);
  told.source = to_string(finding.sources[finding.sources[finding.first] ? finding.first : opposite(finding.first)]);
  if (finding.first_source) told.source = to_string(finding.first_source);
  told.library_source = to_string(finding.library_source);
  told.confirmed = finding.confirmed;
  told.evidence = finding.confirmed ? finding.evidence : Evidence::untested;
  told.step = finding.step;
  told.op_source = to_string(finding.op_source);
  add_edits(finding.edits, told);
  return told;
}

}  // namespace lockstep::parity
