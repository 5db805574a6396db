#include <algorithm>

#include "diagnosis/proof.hpp"
#include "diagnosis/runs/conventions.hpp"
#include "diagnosis/runs/examiner.hpp"
#include "sides/record/notes.hpp"

namespace lockstep::parity {
namespace {

/// Each setting of an optimizer that is tried goes through all earlier gradients, which are held in memory meanwhile.
constexpr std::int64_t most_earlier_steps = 100;
constexpr double most_earlier_values = 1e8;

/// The settings with which the left's trace gives the right's results, in a step that began from the run's state.
Conventions conventions_of(const RecordRun& run, Tolerance& tolerance) {
  std::map<std::int64_t, Values> earlier;
  const auto gradients_of = [&](std::int64_t step) {
    const auto [place, first] = earlier.try_emplace(step);
    if (first) place->second = run.gradients_of(step);
    return place->second;
  };
  const std::int64_t steps = tolerance.step().right.step;
  double values = 0;
  for (const auto& [key, gradient] : tolerance.gradients()) values += static_cast<double>(gradient.count() * steps);
  const bool has_history = run.has_only_gradients() && steps <= most_earlier_steps && values <= most_earlier_values;
  return find_conventions(tolerance, has_history ? EarlierGradients(gradients_of) : nullptr);
}

/// What a following run had of its own, and was given the other record's for.
void add_replaced(const Comparison& comparison, Diagnosis& diagnosis) {
  for (const Gap& gap : comparison.gaps()) {
    const Finding::Stage stage = gap.key.group == Group::input ? Finding::Stage::data : Finding::Stage::first_values;
    if (gap.remark.kind != Remark::Kind::replaced) continue;
    const auto like = std::ranges::find(diagnosis.findings, stage, &Finding::stage);
    if (like != diagnosis.findings.end()) {
      like->other_sites.push_back(layer_of(gap.key));
      continue;
    }
    const Finding finding{.what = OtherConstant{{"its own", "its own"}}, .site = layer_of(gap.key), .stage = stage};
    diagnosis.findings.push_back(prove(finding, measured(gap.remark.number, Tolerance::replaced_by_rounding)));
  }
}

class RecordExaminer : public Examiner {
 public:
  explicit RecordExaminer(const RecordRun& run) : run_(run) {}

  void inspect(const Turn& /*turn*/, Comparison& comparison, Diagnosis& /*diagnosis*/) override {
    for (const auto& [key, replacement] : read_replacements(run_.metadata())) {
      if ((run_.is_strict() || replacement.is_altered) && replacement.relative > Tolerance::replaced_by_rounding)
        comparison.condemn(key, {Remark::Kind::replaced, replacement.relative});
    }
  }

  void explain(Which side, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) override {
    const Turn& other = tolerance.step()[opposite(side)];
    if (!other.record.empty() || other.replayer == nullptr || !diagnosis.findings.empty()) return;
    Conventions found = conventions_of(run_, tolerance);
    diagnosis.findings = std::move(found.findings);
    diagnosis.complete = found.fits && std::ranges::all_of(comparison.gaps(), &Gap::on_both_sides);
  }

 private:
  const RecordRun& run_;
};

class SecondRecordExaminer final : public RecordExaminer {
 public:
  explicit SecondRecordExaminer(const SecondRecordRun& run) : RecordExaminer(run), second_(run) {}

  void explain(Which /*side*/, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) override {
    if (second_.scenario_turn() != nullptr) compare_conventions(tolerance.step(), diagnosis);
    if (diagnosis.findings.empty()) add_replaced(comparison, diagnosis);
  }

 private:
  void compare_conventions(const StepPair& step, Diagnosis& diagnosis) const {
    // By setting and layer. A record that has no finding there has the scenario's value.
    std::map<std::pair<std::string, std::string>, std::size_t> places;
    const auto values_in = [](Finding& finding) -> Both<AttributeValue>& {
      return std::get<OtherSetting>(finding.what).settings.front().values;
    };
    diagnosis.complete = true;
    for (const Which side : both_sides) {
      Turn recorded = step[side];
      recorded.replayer = nullptr;
      if (step.left.precision.dtype != step.right.precision.dtype) recorded.precision.dtype = DType::f32;
      Tolerance tolerance({*second_.scenario_turn(), recorded, Which::right, true, false, step.selection});
      const Conventions found = conventions_of(second_.first(), tolerance);
      diagnosis.complete = diagnosis.complete && found.fits;
      for (const Finding& finding : found.findings) {
        const auto& [name, values] = finding.as<OtherSetting>()->settings.front();
        const auto [place, first] = places.try_emplace({name, finding.site}, diagnosis.findings.size());
        if (first) {
          diagnosis.findings.push_back(finding);
          values_in(diagnosis.findings.back()).right = values.left;
          diagnosis.findings.back().sources = {};
        }
        values_in(diagnosis.findings[place->second])[side] = values.right;
      }
    }
    std::erase_if(diagnosis.findings,
                  [&](Finding& finding) { return values_in(finding).left == values_in(finding).right; });
  }

  const SecondRecordRun& second_;
};

}  // namespace

std::unique_ptr<Examiner> record_examiner(const RecordRun& run) { return std::make_unique<RecordExaminer>(run); }

std::unique_ptr<Examiner> second_record_examiner(const SecondRecordRun& run) {
  return std::make_unique<SecondRecordExaminer>(run);
}

}  // namespace lockstep::parity
