#include <algorithm>

#include "report/tell/tell.hpp"

namespace lockstep::parity {

Cause tell(const OtherPhase& phase, const Finding& finding) {
  const Texts phases{text(phase.phases.left), text(phase.phases.right)};
  const std::string call =
      text(phase.layer, " runs in ", phases.left, " mode on the left and in ", phases.right, " mode on the right");
  if (phase.changes_output()) return cause(CauseKind::phase, "phase", phases, text("In this step ", call, '.'));
  return cause(CauseKind::state_write, "moving statistics", phases,
               text(how_often("updates the moving statistics of", finding.site, phase.updates), ". Here ", call,
                    ", and only train mode updates them."));
}

Cause tell(const OtherSetting& setting, const Finding& /*finding*/) {
  using Role = OtherSetting::Role;
  const Texts values = settings_texts(setting.settings);
  std::vector<std::string_view> names;
  for (const NamedValues& each : setting.settings) {
    if (std::ranges::count(names, setting_name(each.name)) == 0) names.push_back(setting_name(each.name));
  }
  if (setting.role == Role::inner_gradient) {
    return cause(CauseKind::structure, names[0], values,
                 "In one run no gradient flows back through this gradient: look for an op without a second derivative, "
                 "or a missing create_graph=True.");
  }
  if (setting.role == Role::loader)
    return cause(CauseKind::data, "batches", values,
                 "The sides are given other examples." + loader_sentence(setting.settings));
  // What frameworks call the number that a tensor is added to or multiplied by.
  if (names.size() == 1 && is_plain_number(names[0]))
    return mismatch(CauseKind::constant, "constant", values, setting.owner);
  Cause told = mismatch(setting.role == Role::draw ? CauseKind::random : CauseKind::attribute, detail::join(names),
                        values, setting.owner);
  if (names.size() > 1)
    told.advice = text(setting.owner, " is given ", values.left, " on the left, and ", values.right, " on the right.");
  if (setting.resumed)
    told.advice +=
        text(" The ", *setting.resumed, " has loaded its optimizer's state, which does not hold its scheduler's.");
  if (setting.role != Role::convention) return told;
  // A text without an argument's name says how the framework always does it.
  if (values.left.find('=') == std::string::npos)
    told.advice = text("Neither framework has a setting for this in ", setting.owner, '.');
  if (names[0] == "momentum" && setting.owner.ends_with("Normalization"))
    told.advice += " PyTorch's momentum is the share of the new batch, and Keras's the share that is kept.";
  return told;
}

Cause tell(const OtherConstant& constant, const Finding& /*finding*/) {
  if (!std::holds_alternative<Node>(constant.operands.left)) {
    Texts names{operand_text(constant.operands.left), operand_text(constant.operands.right)};
    if (names.left == names.right) names.right += ", with other values";
    return cause(CauseKind::constant, "values", names,
                 "These values come from outside the framework's ops, such as NumPy, a file or a loader's workers, and "
                 "already differ there.");
  }
  const Both<Node> nodes{std::get<Node>(constant.operands.left), std::get<Node>(constant.operands.right)};
  const Texts values = each(nodes, constant_text);
  if (nodes.left.key) return mismatch(CauseKind::data, "batch", values, nodes.left.key->path);
  if (constant.layer.empty()) return mismatch(CauseKind::constant, "constant", values, "");
  return cause(CauseKind::attribute, "setting", values,
               text("The options of ", constant.layer, " make it compute with ", values.left, " on the left and with ",
                    values.right, " on the right."));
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

Cause tell(const OtherIndex& index, const Finding& finding) {
  return cause(CauseKind::constant, "position or index", {text(index.last.left), text(index.last.right)},
               text("The ", finding.side, "'s whole numbers here end at ", index.last[finding.side],
                    ". A replay with all of them moved to end at ", index.last[opposite(finding.side)], " gave the ",
                    opposite(finding.side), "'s output."));
}

Cause tell(const OtherFactor& factor, const Finding& /*finding*/) {
  Texts values = each(factor.numbers, number_text);
  for (const Which side : both_sides) values[side].insert(0, factor.divides[side] ? "1 / " : "");
  return mismatch(CauseKind::constant, "factor", values, "");
}

}  // namespace lockstep::parity
