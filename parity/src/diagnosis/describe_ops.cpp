#include <algorithm>

#include "diagnosis/describe.hpp"

namespace lockstep::parity {
namespace {

using Kind = Node::Kind;
using Part = Edit::Part;
using Topic = Origin::Topic;

/// What the user called to get the node: a library layer, a function, or else the op itself.
std::string_view owner_of(const Trace& trace, const Node& node) {
  if (const LayerCall* call = trace.built_in_call(node); call != nullptr && !node.place.names_option())
    return call->path;
  return node.place.function.empty() && node.op ? node.op->name : node.place.function;
}

/// Whether the op is only a part of what the user called.
bool is_part(const Trace& trace, const Node& node) { return node.op && owner_of(trace, node) != node.op->name; }

/// Of the last op that the same call runs.
Shape result_of_call(const Trace& trace, int node) {
  const auto same_call = [&](const Node& next) {
    return next.call == trace[node].call && next.place.source == trace[node].place.source &&
           next.place.function == trace[node].place.function;
  };
  int last = node;
  while (last + 1 < trace.size() && same_call(trace[last + 1])) ++last;
  return trace[last].shape;
}

std::optional<Node> copy_of(const Node* node) { return node == nullptr ? std::nullopt : std::optional(*node); }

/// Two paired nodes that differ in themselves, and not in their operands.
Suspect describe_content(const Alignment& alignment, const Edit& edit) {
  const Trace& trace = alignment.left.trace;
  const Node& ours = alignment.left[edit.left];
  const Node& theirs = alignment.right[edit.right];
  const Both<std::string_view> owners{owner_of(trace, ours), owner_of(alignment.right.trace, theirs)};
  const bool in_layer = trace.built_in_call(ours) != nullptr;
  Finding finding{.site = trace.site_of(ours),
                  .sources = {trace.source_of_setting(ours), alignment.right.trace.source_of_setting(theirs)},
                  .library_source = ours.place.library_source};
  Origin origin{Topic::setting, finding.sources};
  const auto is_list = [&](std::string_view name) {
    return std::holds_alternative<std::vector<std::int64_t>>(*ours.op->find(name));
  };
  const auto is_own_shape = [&](std::string_view name) {
    return is_list(name) && std::ranges::equal(std::get<std::vector<std::int64_t>>(*ours.op->find(name)), ours.shape);
  };

  if (ours.variable) {
    finding.what = OtherVariable{ours.variable->key, {ours.data, theirs.data}};
    origin = {.topic = Topic::variable, .name = to_string(ours.variable->key)};
  } else if (ours.has_rule() && theirs.has_rule()) {
    const auto [our, their] = first_difference(*ours.op->rule, *theirs.op->rule).value_or(Both<const Node*>());
    finding.what = OtherRule{{copy_of(our), copy_of(their)}};
  } else if (!ours.op || (ours.is_constant() && !std::ranges::any_of(edit.attributes, is_list))) {
    // One option of a library layer can turn into several constants.
    finding.what = OtherConstant{{ours, theirs}, in_layer ? owners.left : ""};
    origin.topic = Topic::constant;
  } else if (edit.part != Part::settings) {
    finding.what = KernelFault{KernelFault::Kind::two_kernels, std::string(ours.op->name)};
  } else if (owners.left != owners.right && (!in_layer || ours.place.names_option()) && !ours.is(Purpose::draw) &&
             !ours.is_constant()) {
    finding.what = OtherOps{{{{owners.left}}, {{owners.right}}}};
    origin.topic = Topic::ops;
  } else if (is_part(trace, ours) && !ours.is(Purpose::draw) && std::ranges::any_of(edit.attributes, is_own_shape)) {
    finding.what = OtherArguments{
        owners.left, in_layer, {result_of_call(trace, edit.left), result_of_call(alignment.right.trace, edit.right)}};
    origin.topic = Topic::ops;
  } else {
    finding.what = OtherSetting{std::string(owners.left), values_of(edit.attributes, *ours.op, *theirs.op),
                                ours.is(Purpose::draw) ? OtherSetting::Role::draw : OtherSetting::Role::plain};
    origin.name = edit.attributes.front();
    origin.values = mix(hash_of_value(*ours.op->find(origin.name)), hash_of_value(*theirs.op->find(origin.name)));
  }
  return {std::move(finding), {origin}};
}

/// One side's part in an edit of the structure.
struct Span {
  const AlignedSide& side;
  int node;
  const std::vector<int>& members;
  const Edit& edit;

  Value input() const { return side[node].inputs[edit.part == Part::operand ? edit.slot : 0]; }
  const Node& operand() const { return side[node].inputs.empty() ? side[node] : side[input().node]; }
  bool draws() const {
    return std::ranges::any_of(members, [&](int member) { return side[member].is(Purpose::draw); });
  }
  /// The last op, since that is where the span joins the rest.
  const Node* root() const {
    const auto found = std::ranges::find_if(members, [&](int member) { return side[member].kind != Kind::boundary; });
    return found == members.end() ? nullptr : &side[*found];
  }
  bool divides() const { return !members.empty() && side[members[0]].is(Purpose::quotient); }
  /// The number, if the span does nothing but multiply or divide by one.
  std::optional<double> factor() const {
    if (members.size() != 2 || !side[members[1]].is(Purpose::number) ||
        !(divides() || side[members[0]].is(Purpose::product)))
      return std::nullopt;
    return std::get<double>(side[members[1]].op->attributes.front().value);
  }
  bool turns_sum_into_mean() const {
    if (!factor() || !divides()) return false;
    const Node& summed = side[side[members[0]].inputs[0].node];
    return summed.op && summed.op->numerics.terms == detail::Terms::per_result &&
           summed.place.source == side[members[0]].place.source;
  }
  /// Whether it ends in a library layer that both sides call, and that therefore has other options.
  bool ends_in_shared_layer() const {
    return root() != nullptr && side.trace.built_in_call(*root()) != nullptr &&
           side.call_partners[root()->call] != none;
  }

  /// Where it is. Without members that is where its operand is used, or where it is made if no op uses it.
  const Node* place() const {
    if (node == none) return nullptr;
    if (root() != nullptr) return root();
    return side[node].kind == Kind::result || side[node].kind == Kind::boundary ? &operand() : &side[node];
  }
  Source source() const {
    if (node == none) return {};
    const bool is_setting = ends_in_shared_layer() || place()->kind == Kind::data;
    return is_setting ? side.trace.source_of_setting(*place()) : place()->place.source;
  }

  Branch branch() const {
    if (node == none) return {};
    Branch found{.operand = operand()};
    std::vector<int> ops(members.rbegin(), members.rend());
    if (edit.part == Part::operands) ops.push_back(node);
    std::set<std::string_view> seen;
    for (const int member : ops) {
      const std::string_view owner = owner_of(side.trace, side[member]);
      const bool counts = (side[member].op && !side[member].is_constant()) || side[member].kind == Kind::sweep;
      if (counts && seen.insert(owner).second) found.functions.push_back(owner);
    }
    return found;
  }
};

/// The outermost call around the span's node that was handed its operand, as its first argument or as a later one.
int call_given_operand(const Span& span, bool as_first) {
  const Trace& trace = span.side.trace;
  std::set<int> around_operand;
  for (int call = span.operand().call; call != none; call = trace.calls[call].parent) around_operand.insert(call);
  int outermost = none;
  for (int call = trace[span.node].call; call != none && !around_operand.contains(call);
       call = trace.calls[call].parent) {
    if ((trace.calls[call].input == span.input()) == as_first && !trace.calls[call].update) outermost = call;
  }
  return outermost;
}

/// Both sides have both values, and use the other one here.
Suspect describe_input(const Span& left, const Span& right) {
  const Node& user = left.side[left.node];
  Finding finding{.what = OtherInput{user.op ? owner_of(left.side.trace, user) : "", {left.operand(), right.operand()}},
                  .site = left.side.trace.site_of(*left.place()),
                  .sources = {left.source(), right.source()},
                  .library_source = user.place.library_source};
  // Only a call's first argument is known. Another is to blame if the line that uses it is the same on both sides.
  for (const bool as_first : {false, true}) {
    const int ours = call_given_operand(left, as_first);
    const int theirs = call_given_operand(right, as_first);
    if (ours == none || theirs == none || left.side.call_partners[ours] != theirs) continue;
    if (!as_first && left.source() != right.source()) continue;
    const LayerCall& call = left.side.trace.calls[ours];
    std::get<OtherInput>(finding.what).owner = call.path;
    finding.site = call.path;
    finding.sources = {call.source, right.side.trace.calls[theirs].source};
  }
  return {finding, {{Topic::input, finding.sources}}};
}

Suspect describe_structure(const Alignment& alignment, const Edit& edit) {
  const Span left{alignment.left, edit.left, edit.left_span, edit};
  const Span right{alignment.right, edit.right, edit.right_span, edit};
  if (edit.part == Part::operand && left.root() == nullptr && right.root() == nullptr)
    return describe_input(left, right);

  const bool only_right = left.node == none || (left.root() == nullptr && right.root() != nullptr);
  const Which busier = only_right ? Which::right : Which::left;
  const Span& longer = only_right ? right : left;
  const Span& shorter = only_right ? left : right;
  const bool one_sided = shorter.node != none && shorter.root() == nullptr && longer.root() != nullptr;
  Finding finding{.site = longer.side.trace.site_of(*longer.place()),
                  .sources = {left.source(), right.source()},
                  .side = busier,
                  .library_source = longer.place()->place.library_source};
  OtherOps ops{{left.branch(), right.branch()},
               left.draws() && right.draws() ? OtherOps::Role::draw : OtherOps::Role::plain};
  const std::vector<std::string_view>& functions = ops.branches[busier].functions;
  Branch& lesser = ops.branches[opposite(busier)];
  // The ops that one side lacks may be only a part of a function that it calls too, or of another one.
  if (one_sided && lesser.functions.empty() && functions.size() == 1 && is_part(longer.side.trace, *longer.root())) {
    const int shared = shorter.side.partners[shorter.input().node];
    const auto in_call = [&](int node) {
      return node != none && longer.side[node].place.source == longer.root()->place.source &&
             owner_of(longer.side.trace, longer.side[node]) == functions[0];
    };
    if (const Node* own = in_call(shared)        ? &shorter.operand()
                          : in_call(longer.node) ? &shorter.side[shorter.node]
                                                 : nullptr) {
      lesser.functions = {owner_of(shorter.side.trace, *own)};
      finding.sources[opposite(busier)] = shorter.side.trace.source_of_setting(*own);
    }
  }
  lesser.passes_on = one_sided && lesser.functions.empty() && !functions.empty();

  if (one_sided && longer.turns_sum_into_mean()) {
    finding.what = SumAgainstMean{busier};
    finding.sources[opposite(busier)] = shorter.operand().place.source;
  } else if (longer.factor() && (one_sided || shorter.factor())) {
    finding.what =
        OtherFactor{{left.factor().value_or(1), right.factor().value_or(1)}, {left.divides(), right.divides()}};
  } else if (functions.size() == 1 && functions == lesser.functions && ops.role != OtherOps::Role::draw) {
    const auto result = [](const Span& span) {
      return result_of_call(span.side.trace, static_cast<int>(span.place() - span.side.trace.nodes.data()));
    };
    finding.what = OtherArguments{functions[0], longer.ends_in_shared_layer(), {result(left), result(right)}};
  } else {
    finding.what = std::move(ops);
  }
  // Where only one side has ops, they are the origin, whichever ops go on to use them.
  Origin origin{Topic::ops, finding.sources};
  if (longer.root() != nullptr && shorter.root() == nullptr) origin.sources[opposite(busier)] = {};
  return {finding, {origin, {Topic::ops, finding.sources}}};
}

}  // namespace

Suspect describe_edit(const Alignment& alignment, const Edit& edit) {
  // Rules that capture other tensors differ in their number of operands.
  const bool two_rules =
      edit.part == Part::operands && alignment.left[edit.left].has_rule() && alignment.right[edit.right].has_rule();
  const bool within = edit.part == Part::settings || edit.part == Part::content || two_rules;
  return within ? describe_content(alignment, edit) : describe_structure(alignment, edit);
}

}  // namespace lockstep::parity
