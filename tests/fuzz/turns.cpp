#include "fuzz/target.hpp"
#include "sides/script/lineage.hpp"

namespace lockstep::io {

/// Whatever is read as a turn must be a flow of data that stays within itself.
void fuzz(Bytes input) {
  using namespace parity::script;
  const Json turn = Json::parse(as_text(input), nullptr, false);
  if (turn.is_discarded()) return;
  Steps steps;
  try {
    steps = read_turns({turn}, {});
  } catch (const Error&) {
    // The command line makes its text printable.
    return;
  }
  for (const Step* step : {&steps.exact, &steps.as_run}) {
    for (int node = 0; node < step->trace.size(); ++node) {
      for (const parity::Value value : step->trace[node].inputs) require(value.node >= 0 && value.node < node);
    }
  }
  must_succeed([&] { Lineages().follow(steps); });
}

}  // namespace lockstep::io
