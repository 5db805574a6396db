#include "lockstep/detail/variable_locks.hpp"

#include <utility>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::detail {
namespace {

constexpr int being_written = -1;
thread_local constinit bool thread_has_locks = false;

[[noreturn]] void refuse_overlap(const VariableState& variable, std::string_view action, int users) {
  fail("step", text("cannot ", action, ' ', variable.path, " while another thread is ",
                    users == being_written ? "writing" : "reading",
                    " it; calls may overlap only if none of them writes a variable that another uses"));
}

}  // namespace

VariableLocks::VariableLocks() : outermost_(!std::exchange(thread_has_locks, true)) {}

VariableLocks::~VariableLocks() {
  if (!outermost_) return;
  thread_has_locks = false;
  for (VariableState* variable : held_) {
    const std::atomic_ref users(variable->users);
    if (users == being_written) {
      users = 0;
    } else {
      --users;
    }
  }
}

void VariableLocks::read(VariableState& variable) {
  if (!outermost_) return;
  held_.push_back(&variable);
  const std::atomic_ref users(variable.users);
  for (int seen = users; seen != being_written;) {
    if (users.compare_exchange_weak(seen, seen + 1)) return;
  }
  held_.pop_back();
  refuse_overlap(variable, "read", being_written);
}

void VariableLocks::write(VariableState& variable, bool was_read) {
  if (!outermost_) return;
  if (!was_read) held_.push_back(&variable);
  int seen = was_read ? 1 : 0;
  if (std::atomic_ref(variable.users).compare_exchange_strong(seen, being_written)) return;
  if (!was_read) held_.pop_back();
  refuse_overlap(variable, "write", seen);
}

}  // namespace lockstep::detail
