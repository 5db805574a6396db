#include "history.hpp"

namespace lockstep::detail {

// NOLINTNEXTLINE(bugprone-exception-escape): only growing the list can throw
History::~History() {
  // Older ops are owned through the inputs, and through the op too where a gradient rule has captured tensors.
  using Owners = std::pair<Op, std::vector<TensorData>>;
  thread_local constinit std::vector<Owners>* deferred = nullptr;
  if (deferred != nullptr) {
    deferred->emplace_back(std::move(op), std::move(inputs));
    return;
  }
  std::vector<Owners> pending;
  const Override<std::vector<Owners>*> collecting(deferred, &pending);
  {
    const Owners own(std::move(op), std::move(inputs));
  }
  while (!pending.empty()) {
    const Owners next = std::move(pending.back());
    pending.pop_back();
  }
}

}  // namespace lockstep::detail
