#include "filter.hpp"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "dispatch.hpp"

namespace lockstep::private_files {
namespace {

using When = Trap::When;

constexpr auto traps = std::to_array<Trap>({
#ifdef SYS_open
    {SYS_open, "po", When::opening},
    {SYS_stat, "pS", When::from_static},
    {SYS_lstat, "pS", When::from_static},
    {SYS_access, "p", When::from_static},
    {SYS_creat, "p", When::always, true},
    {SYS_mkdir, "p"},
    {SYS_mknod, "p"},
    {SYS_symlink, "tp"},
    {SYS_link, "pp"},
    {SYS_unlink, "p"},
    {SYS_rmdir, "p"},
    {SYS_rename, "pp"},
    {SYS_chmod, "p"},
    {SYS_chown, "p"},
    {SYS_lchown, "p"},
    {SYS_utime, "pT"},
    {SYS_utimes, "pT"},
    {SYS_futimesat, "dpT"},
#endif
    {SYS_openat, "dpo", When::opening},
    {SYS_newfstatat, "dpS", When::from_static},
    {SYS_statx, "dp--X", When::from_static},
    {SYS_faccessat, "dp", When::from_static},
    {SYS_faccessat2, "dp", When::from_static},
    {SYS_truncate, "p"},
    {SYS_mkdirat, "dp"},
    {SYS_mknodat, "dp"},
    {SYS_symlinkat, "tdp"},
    {SYS_linkat, "dpdp"},
    {SYS_unlinkat, "dp"},
    {SYS_renameat, "dpdp"},
    {SYS_renameat2, "dpdp"},
    {SYS_fchmod, "d"},
    {SYS_fchmodat, "dp"},
    {SYS_fchown, "d"},
    {SYS_fchownat, "dp"},
    {SYS_utimensat, "dpT"},
    {SYS_bind, "-a"},
});

constexpr auto unsupported_calls = std::to_array<long>(
    {SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr});

#ifdef __x86_64__
constexpr std::uint32_t architecture = AUDIT_ARCH_X86_64;
#else
constexpr std::uint32_t architecture = AUDIT_ARCH_AARCH64;
#endif

/// Linux 5.19. A call that the supervisor has taken is then not begun again after a signal.
constexpr unsigned wait_killable = 1U << 5U;

class FilterProgram {
 public:
  void load(std::size_t offset) { add(BPF_LD | BPF_W | BPF_ABS, offset); }
  void answer(std::uint32_t action) { add(BPF_RET, action); }
  void skip_if(int test, long value, int count) { add(BPF_JMP | test, value, count, 0); }
  void skip_unless(int test, long value, int count) { add(BPF_JMP | test, value, 0, count); }
  sock_fprog whole() { return {size_, steps_.data()}; }

 private:
  void add(int code, std::uint64_t value, std::uint8_t if_true = 0, std::uint8_t if_false = 0) {
    steps_[size_++] = {static_cast<std::uint16_t>(code), if_true, if_false, static_cast<std::uint32_t>(value)};
  }

  std::array<sock_filter, 512> steps_;
  std::uint16_t size_ = 0;
};

constexpr std::size_t high_half = 4;
constexpr std::size_t argument_at(std::size_t index) { return offsetof(seccomp_data, args) + 8 * index; }

/// With the call's number loaded. Other calls never have their arguments looked at, so the kernel skips the filter.
void add_rule(FilterProgram& program, const Trap& trap, std::uint32_t action) {
  const int conditions = trap.when == When::always ? 0 : trap.when == When::from_static ? 2 : 4;
  program.skip_unless(BPF_JEQ, trap.number, conditions + 6);
  if (trap.when == When::opening) {
    program.load(argument_at(trap.arguments.find('o')));
    program.skip_if(BPF_JSET, O_ACCMODE | O_CREAT | O_TRUNC, 2);
  }
  if (trap.when != When::always) {
    program.load(offsetof(seccomp_data, instruction_pointer) + high_half);
    program.skip_unless(BPF_JEQ, 0, 4);
  }
  program.load(argument_at(5));
  program.skip_unless(BPF_JEQ, own_call, 3);
  program.load(argument_at(5) + high_half);
  program.skip_unless(BPF_JEQ, own_call >> 32, 1);
  program.answer(SECCOMP_RET_ALLOW);
  program.answer(action);
}

}  // namespace

const Trap* find_trap(long number) { return std::ranges::find(traps, number, &Trap::number); }

Result install_filter() {
  FilterProgram program;
  program.load(offsetof(seccomp_data, arch));
  program.skip_if(BPF_JEQ, architecture, 1);
  program.answer(SECCOMP_RET_ALLOW);
  program.load(offsetof(seccomp_data, nr));
  for (const Trap& trap : traps) add_rule(program, trap, SECCOMP_RET_USER_NOTIF);
  for (const long number : withheld_calls) add_rule(program, {number}, SECCOMP_RET_ERRNO | ENOSYS);
  for (const long number : unsupported_calls) add_rule(program, {number}, SECCOMP_RET_ERRNO | EOPNOTSUPP);
  program.answer(SECCOMP_RET_ALLOW);

  const sock_fprog whole = program.whole();
  // TSYNC_ESRCH does nothing here, but fails on kernels that cannot yet let a call go on.
  const unsigned flags =
      SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
  kernel(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  const Result listener = kernel(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | wait_killable, &whole);
  return listener == -EINVAL ? kernel(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &whole) : listener;
}

}  // namespace lockstep::private_files
