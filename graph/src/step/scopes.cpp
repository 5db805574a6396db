#include "lockstep/scopes.hpp"

#include "lockstep/detail/recomputation.hpp"

namespace lockstep::detail {

void run_recomputed(const std::function<void()>& function) {
  // A block within a block is part of it.
  if (context().step == 0 || !context().recording || RecomputedBlock::open()) return function();
  const Override<std::shared_ptr<RecomputedBlock>> opened(RecomputedBlock::open(), std::make_shared<RecomputedBlock>());
  function();
}

}  // namespace lockstep::detail
