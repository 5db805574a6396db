#include "compare/replicas.hpp"

#include "compare/tolerance.hpp"

namespace lockstep::parity::script {

std::vector<const Replica*> drifting_replicas(const Script& script) {
  const Step& step = script.step();
  std::vector<const Replica*> found;
  std::vector<Value> values;
  for (const Replica& replica : step.replicas) {
    const std::int64_t bits = script.real_bits(replica.tensor.after);
    if (bits != 0 && bits == script.real_bits(step.state[replica.original].after)) continue;
    found.push_back(&replica);
    values.push_back(replica.tensor.after);
  }
  script.look_at(values);
  std::erase_if(found, [&](const Replica* replica) {
    const StateTensor& first = step.state[replica->original];
    const Tensor& after = script.sketch(first.after).values;
    const double change = first.update != nullptr ? distance(after, script.sketch(first.before).values).rms : 0;
    const double allowed = Tolerance::shadow_gap * root_mean_square(after) + Tolerance::shadow_change_gap * change;
    return !(distance(after, script.sketch(replica->tensor.after).values).rms > allowed + Tolerance::shadow_group_gap);
  });
  return found;
}

}  // namespace lockstep::parity::script
