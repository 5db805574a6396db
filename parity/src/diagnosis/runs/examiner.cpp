#include "diagnosis/runs/examiner.hpp"

#include "diagnosis/runs/kernel_audit.hpp"

namespace lockstep::parity {
namespace {

class ProgramExaminer final : public Examiner {
 public:
  explicit ProgramExaminer(const Setup& setup) : setup_(setup) {}

  void explain(Which side, const Comparison& /*comparison*/, Tolerance& tolerance, Diagnosis& diagnosis) override {
    const UseKernels kernels(setup_.kernels);
    // Against a side without a trace, the search for settings has the word.
    if (tolerance.step()[opposite(side)].replayer != nullptr)
      audit_kernels(tolerance.step()[side], side, setup_.mode, tolerance, diagnosis);
  }

 private:
  const Setup& setup_;
};

}  // namespace

std::unique_ptr<Examiner> examiner_for(Run& run) {
  if (auto* ranks = dynamic_cast<RanksRun*>(&run)) return ranks_examiner(*ranks);
  if (const auto* program = dynamic_cast<ProgramRun*>(&run)) return std::make_unique<ProgramExaminer>(program->setup());
  if (const auto* second = dynamic_cast<SecondRecordRun*>(&run)) return second_record_examiner(*second);
  if (const auto* record = dynamic_cast<RecordRun*>(&run)) return record_examiner(*record);
  return std::make_unique<Examiner>();
}

}  // namespace lockstep::parity
