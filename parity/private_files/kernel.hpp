#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cstddef>
#include <type_traits>

// The library stands in for libc's functions, so it calls the kernel itself. That also keeps it usable in a signal
// handler, after vfork, and while an allocator starts up.
namespace lockstep::private_files {

/// What a system call returns: the negated error number if it has failed.
using Result = long;

using Words = std::array<long, 6>;

/// No call that takes a path has a sixth argument. This one tells the supervisor's filter that a call is the library's.
inline constexpr long own_call = 0x4c6f636b73746570;

/// With `marked`, `own_call` is the sixth argument. It never stays in its register, where another call would have it.
template <bool marked = false>
Result call_kernel(long number, const Words& words) {
#if defined(__x86_64__)
  register long fourth __asm__("r10") = words[3];
  register long fifth __asm__("r8") = words[4];
  register long sixth __asm__("r9") = words[5];
  __asm__ volatile(".if %c[marked]; movabs %[mark], %%r9; .endif; syscall; xor %%r9d, %%r9d"
                   : "+a"(number), "+r"(sixth)
                   : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(fourth),
                     "r"(fifth), [marked] "i"(int{marked}), [mark] "i"(own_call)
                   : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  const auto [a, b, c, d, e, f] = words;
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = a;
  register long x1 __asm__("x1") = b;
  register long x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d;
  register long x4 __asm__("x4") = e;
  register long x5 __asm__("x5") = marked ? own_call : f;
  __asm__ volatile("svc 0; mov x5, xzr" : "+r"(x0), "+r"(x5) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
  return x0;
#else
#error "Private files need x86-64 or AArch64"
#endif
}

template <class Argument>
long to_word(Argument argument) {
  if constexpr (std::is_integral_v<Argument>) {
    return static_cast<long>(argument);
  } else {
    return reinterpret_cast<long>(argument);
  }
}

template <class... Arguments>
Result kernel(long number, Arguments... arguments) {
  return call_kernel<(sizeof...(arguments) < 6)>(number, {to_word(arguments)...});
}

/// Does not follow a symbolic link.
inline Result status_of(const char* path, struct stat& status) {
  return kernel(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW);
}

/// A descriptor of the library's own.
class Descriptor {
 public:
  Descriptor(const char* path, int flags, mode_t mode = 0)
      : result_(kernel(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (result_ >= 0) kernel(SYS_close, result_);
  }

  explicit operator bool() const { return result_ >= 0; }
  /// Its number, or why there is none.
  Result operator*() const { return result_; }

 private:
  Result result_;
};

}  // namespace lockstep::private_files
