// How a process enters its view.
#include "hook.hpp"
#include "settings.hpp"
#include "supervisor.hpp"

namespace lockstep::private_files {
namespace {

/// The settings are read before the program can change its environment or start threads.
[[gnu::constructor]] void start_up() {
  if (has_setting(layout::Setting::checker, Path(kernel(SYS_getppid)).text())) continue_under_supervisor();
}

}  // namespace

/// For a process with one thread that was forked from a server outside any view.
LOCKSTEP_HOOK(void, lockstep_enter_view, const char* folder) {
  enter_view(folder);
  continue_under_supervisor();
}

}  // namespace lockstep::private_files
