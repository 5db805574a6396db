#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/findings.hpp"
#include "pairing/second_record.hpp"
#include "sides/ranks/ranks_run.hpp"

namespace lockstep::parity {

/// Finds what the search over two traces cannot, from what is particular to one kind of side.
class Examiner {
 public:
  Examiner() = default;
  Examiner(const Examiner&) = delete;
  Examiner& operator=(const Examiner&) = delete;
  virtual ~Examiner() = default;

  /// After each step that is judged. It may condemn tensors and add notes.
  virtual void inspect(const Turn& /*turn*/, Comparison& /*comparison*/, Diagnosis& /*diagnosis*/) {}
  /// At the first divergence, after the traces have been compared.
  virtual void explain(Which /*side*/, const Comparison& /*comparison*/, Tolerance& /*tolerance*/,
                       Diagnosis& /*diagnosis*/) {}
};

/// The run must outlive it. One of an unknown kind gets an examiner that finds nothing.
std::unique_ptr<Examiner> examiner_for(Run& run);

std::unique_ptr<Examiner> ranks_examiner(RanksRun& run);
std::unique_ptr<Examiner> record_examiner(const RecordRun& run);
std::unique_ptr<Examiner> second_record_examiner(const SecondRecordRun& run);

}  // namespace lockstep::parity
