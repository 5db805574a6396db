#pragma once

#include "lockstep/detail/text.hpp"
#include "report/build.hpp"
#include "report/wording.hpp"

// One function for each kind of difference. The advice says what differs, and does not presume which side is wrong.
namespace lockstep::parity {

Cause tell(const OtherPhase& phase, const Finding& finding);
Cause tell(const OtherSetting& setting, const Finding& finding);
Cause tell(const OtherConstant& constant, const Finding& finding);
Cause tell(const OtherVariable& variable, const Finding& finding);
Cause tell(const OtherFirstValues& first, const Finding& finding);
Cause tell(const OtherName& name, const Finding& finding);
Cause tell(const OtherIndex& index, const Finding& finding);
Cause tell(const OtherFactor& factor, const Finding& finding);

Cause tell(const OtherOps& ops, const Finding& finding);
Cause tell(const OtherCourse& course, const Finding& finding);
Cause tell(const OtherArguments& call, const Finding& finding);
Cause tell(const OtherInput& input, const Finding& finding);
Cause tell(const SumAgainstMean& reduction, const Finding& finding);
Cause tell(const Broadcast& spread, const Finding& finding);
Cause tell(const KernelFault& fault, const Finding& finding);
Cause tell(const OtherRule& rule, const Finding& finding);

Cause tell(const GradientStop& stop, const Finding& finding);
Cause tell(const GradientKept& kept, const Finding& finding);
Cause tell(const WrongGradient& wrong, const Finding& finding);
Cause tell(const ScaledLoss& scaled, const Finding& finding);
Cause tell(const WriteCount& writes, const Finding& finding);
Cause tell(const WriteOrder& order, const Finding& finding);
Cause tell(const NotTrained& idle, const Finding& finding);
Cause tell(const Untied& untied, const Finding& finding);
Cause tell(const OptimizerRestart& restart, const Finding& finding);
Cause tell(const FurtherCall& call, const Finding& finding);
Cause tell(const OtherStream& stream, const Finding& finding);
Cause tell(const Unseeded& unseeded, const Finding& finding);
Cause tell(const PartWeights& parts, const Finding& finding);
Cause tell(const MixesExamples& mixing, const Finding& finding);
Cause tell(const OtherExamples& examples, const Finding& finding);

Cause tell(const RankFault& fault, const Finding& finding);

// The phrases that they share.

using detail::text;
using Texts = Both<std::string>;

/// `tell` takes what one side has, and what the other has.
template <class Each, class Tell>
Texts each(const Both<Each>& both, const Tell& tell) {
  return {tell(both.left, both.right), tell(both.right, both.left)};
}

Cause cause(CauseKind kind, std::string_view subject, const Texts& values, const std::string& advice);
/// A setting that both sides have, with other values.
Cause mismatch(CauseKind kind, std::string_view subject, const Texts& values, std::string_view owner);
/// `own` on the finding's side, and `other` on the other.
Texts one_sided(const Finding& finding, const std::string& own, const std::string& other);

/// The shortest digits that give the same f32, so that 0.1F reads 0.1; more if `other` would read the same.
std::string number_text(double value, double other);
/// One number, or the first that differs.
std::string data_text(const Tensor& data, const Tensor& other);
/// Whether the attribute is just a number that a line gives an op.
bool is_plain_number(std::string_view attribute);
/// What users call an attribute.
std::string_view setting_name(std::string_view attribute);
Texts settings_texts(const std::vector<NamedValues>& settings);
std::string loader_sentence(const std::vector<NamedValues>& settings);
std::string_view function_of(const Node& node);
std::string constant_text(const Node& node, const Node& other);
/// Such as "the result of relu (net.cpp:7)".
std::string operand_text(const Operand& operand);
/// Such as "In a step the left updates norm once, and the right twice".
std::string how_often(std::string_view verb, std::string_view what, const Both<std::size_t>& counts);

}  // namespace lockstep::parity
