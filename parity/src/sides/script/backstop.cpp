#include "sides/script/backstop.hpp"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "sides/script/workspace.hpp"

namespace lockstep::parity::script {
namespace {

// Older headers lack these two.
constexpr std::uint64_t landlock_refer = 1U << 13U;
constexpr std::uint64_t landlock_truncate = 1U << 14U;

constexpr std::uint64_t file_writes = LANDLOCK_ACCESS_FS_WRITE_FILE | landlock_truncate;
constexpr std::uint64_t all_writes = file_writes | landlock_refer | LANDLOCK_ACCESS_FS_REMOVE_DIR |
                                     LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_CHAR |
                                     LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |
                                     LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO |
                                     LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_ACCESS_FS_MAKE_SYM;

}  // namespace

bool has_backstop() { return syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION) >= 3; }

void restrict_thread_to(const std::vector<std::filesystem::path>& paths) {
  // A set-user-ID program would ignore the preloaded library.
  checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  if (!has_backstop()) return;
  const landlock_ruleset_attr handled{.handled_access_fs = all_writes};
  const int rules =
      checked(static_cast<int>(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0)), "set up Landlock");
  for (const std::filesystem::path& path : paths) {
    std::error_code error;
    const landlock_path_beneath_attr rule{.allowed_access = is_directory(path, error) ? all_writes : file_writes,
                                          .parent_fd = open(path.c_str(), O_PATH | O_CLOEXEC)};
    // A path without a rule only stays closed.
    if (rule.parent_fd < 0) continue;
    syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    close(rule.parent_fd);
  }
  const int result = static_cast<int>(syscall(SYS_landlock_restrict_self, rules, 0));
  close(rules);
  checked(result, "set up Landlock");
}

}  // namespace lockstep::parity::script
