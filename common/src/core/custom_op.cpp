#include "lockstep/custom_op.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <typeindex>

#include "lockstep/detail/context.hpp"

namespace lockstep::detail {

void claim_op_name(std::string_view name, const std::type_info& definition, Line line) {
  static std::mutex mutex;
  static std::map<std::string, std::type_index, std::less<>> owners;
  const std::scoped_lock lock(mutex);
  if (name == "fused" || std::ranges::binary_search(op_names(), name)) {
    fail(name, "the library has an op of this name; give yours another", {{}, line});
  }
  if (owners.emplace(name, definition).first->second != definition) {
    fail(name, "another struct has this name already; each op needs its own", {{}, line});
  }
}

}  // namespace lockstep::detail
