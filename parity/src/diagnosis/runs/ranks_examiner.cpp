#include <algorithm>

#include "diagnosis/proof.hpp"
#include "diagnosis/runs/examiner.hpp"
#include "diagnosis/runs/kernel_audit.hpp"

namespace lockstep::parity {
namespace {

/// The batch norms that saw only this rank's shard, if any did.
std::optional<Finding> per_replica_norms(const Trace& trace) {
  std::optional<Finding> found;
  for (const Node& node : trace.nodes) {
    if (!node.op || node.unused || node.op->name != "batch_norm" || node.op->find("across_ranks") != nullptr) continue;
    if (!found)
      found = {MixesExamples{trace.site_of(node), true},
               trace.site_of(node),
               {trace.source_of_setting(node), trace.source_of_setting(node)}};
    found->other_sites.push_back(trace.site_of(node));
  }
  return found;
}

class RanksExaminer final : public Examiner {
 public:
  explicit RanksExaminer(RanksRun& run) : run_(run) {}

  void inspect(const Turn& turn, Comparison& comparison, Diagnosis& diagnosis) override {
    const std::optional<Finding> norms =
        run_.disagreements().empty() ? std::nullopt : per_replica_norms(run_.own_trace(turn));
    for (const auto& [key, rank, is_drift] : run_.disagreements()) {
      if (is_drift && norms && key.group == Group::state && std::ranges::count(norms->other_sites, layer_of(key)) > 0)
        continue;
      if (comparison.find(key) == nullptr) continue;
      comparison.condemn(
          key, {is_drift ? Remark::Kind::replica_drift : Remark::Kind::other_rank, static_cast<double>(rank)});
      if (is_drift && !std::exchange(drift_noted_, true)) diagnosis.notes.emplace_back(note::Hint::replicas_differ);
    }
  }

  void explain(Which side, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) override {
    using Other = RanksRun::Other;
    const StepPair& step = tolerance.step();
    if (run_.other() == Other::ranks) {
      if (is_first_rank()) audit_kernels(run_.alone(step[side]), side, run_.setup().mode, tolerance, diagnosis);
      if (side == Which::right && !diagnosis.findings.empty())
        diagnosis.notes.emplace_back(note::Hint::found_in_one_process);
      return;
    }
    std::optional<Finding> norms = per_replica_norms(run_.own_trace(step[side]));
    if (from_first_rank("whether a batch norm is per replica", norms ? 1 : 0) == 0) {
      if (run_.other() == Other::itself_in_one_process) diagnosis.notes.emplace_back(note::Hint::ranks_need_means);
      return;
    }
    Comparison synchronised(run_.synchronised(step[side], tolerance.gradients()), step.right.after, step.selection);
    tolerance.excuse(synchronised);
    diagnosis.complete = !synchronised.diverged();
    if (!norms || (run_.other() == Other::record && !diagnosis.complete)) return;
    norms->side = side;
    diagnosis.findings.push_back(
        prove(*norms, tried(Evidence::replay, together_if(!comparison.diverged()), together_if(diagnosis.complete))));
  }

 private:
  RanksRun& run_;
  bool drift_noted_ = false;
};

}  // namespace

std::unique_ptr<Examiner> ranks_examiner(RanksRun& run) { return std::make_unique<RanksExaminer>(run); }

}  // namespace lockstep::parity
