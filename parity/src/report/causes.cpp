#include "report/edits.hpp"
#include "report/tell/tell.hpp"

namespace lockstep::parity {
namespace {

Cause tell(const Rounding& rounding, const Finding& /*finding*/) { return cause_of(rounding); }

Cause tell(const Edited& /*edited*/, const Finding& finding) { return cause_of(finding.edits); }

std::string remedy_sentence(const Remedy& remedy) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 12> changes{
      {{"with a sum and a mean exchanged in this line's ", ""},
       {"with the other sign in this line's ", ""},
       {"with another setting of this line's ", ""},
       {"without this line's ", ""},
       {"with two operands of this line's ", " exchanged"},
       {"with an operand of this line's ", " scaled"},
       {"with another op in place of this line's ", ""},
       {"with the root, square or inverse of this line's ", ""},
       {"with other elements taken by this line's ", ""},
       {"with the elements of this line's ", " in another order"},
       {"with an earlier tensor added to this line's ", ""},
       {"with another tensor given to this line's ", ""}}};
  if (remedy.setting) {
    const auto* real = std::get_if<double>(&remedy.setting->value);
    const std::string value =
        real != nullptr ? number_text(*real, INFINITY) : detail::attribute_text(remedy.setting->value);
    return text(" A replay of the ", remedy.side, " with ", value, " as the ",
                is_plain_number(remedy.setting->name) ? "constant" : setting_name(remedy.setting->name),
                " of this line's ", remedy.op, " gave the ", opposite(remedy.side), "'s values.");
  }
  const auto& [before, after] = changes.at(static_cast<std::size_t>(remedy.kind));
  return text(" A replay of the ", remedy.side, ' ', before, remedy.op, after, " gave the ", opposite(remedy.side),
              "'s values.");
}

std::string stretch_sentences(const Finding& finding) {
  std::string sentences = finding.remedy ? remedy_sentence(*finding.remedy) : "";
  for (const Which side : both_sides) {
    if (finding.stretch[side].size() < 2 || finding.remedy) continue;
    std::vector<std::string> lines;
    for (const Source& line : finding.stretch[side]) lines.push_back(to_string(line));
    sentences += text(" The ", side, "'s part in it is on the lines ", detail::list_some(lines, 8), '.');
  }
  return sentences;
}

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

void suspect_the_compiler(Cause& told, const Finding& finding, bool one_script) {
  const bool is_value = told.kind == CauseKind::attribute || told.kind == CauseKind::constant ||
                        (told.kind == CauseKind::data && one_script);
  if (!is_value) return;
  if (one_script) told.kind = CauseKind::stale_trace;
  told.advice += text(" If the code is the same, the ", *finding.compiled,
                      "'s compiled graph has kept a Python value from an earlier call.");
}

}  // namespace

Cause cause_of(const Finding& finding, bool one_program) {
  Cause told = std::visit([&](const auto& what) { return tell(what, finding); }, finding.what);
  if (finding.stage == Finding::Stage::first_values) told.kind = CauseKind::initial_state;
  if (finding.stage == Finding::Stage::data) told.kind = CauseKind::data;
  told.advice += stretch_sentences(finding);
  if (finding.compiled) suspect_the_compiler(told, finding, one_program);
  if (finding.reused && one_program) call_it_stale(told, finding);
  // Between two programs, one that has changed cannot be told from two of which one is stale.
  if (finding.reused && !one_program)
    told.advice += text(" If the ", *finding.reused, " side's code changes here too, its trace is stale.");
  if (finding.round.number > 0)
    told.advice += text(" It first shows in round ", finding.round.number, " of the loop at ", finding.round.loop, '.');
  if (finding.diverts) told.advice += text(" It also sends the branch or loop at ", finding.diverts, " another way.");
  told.round = finding.round.number;
  told.site = finding.site;
  std::set<std::string_view> seen{finding.site, ""};
  for (const std::string& site : finding.other_sites) {
    if (seen.insert(site).second) told.other_sites.push_back(site);
  }
  told.left_source = to_string(finding.sources.left);
  told.right_source = to_string(finding.sources.right);
  told.source = to_string(finding.sources[finding.sources[finding.side] ? finding.side : opposite(finding.side)]);
  if (finding.first_source) told.source = to_string(finding.first_source);
  told.library_source = to_string(finding.library_source);
  told.confirmed = finding.confirmed();
  told.evidence = finding.support.evidence();
  told.step = finding.step;
  told.op_source = to_string(finding.op_source);
  add_edits(finding.edits, told);
  return told;
}

}  // namespace lockstep::parity
