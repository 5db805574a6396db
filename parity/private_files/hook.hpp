#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>

#include "kernel.hpp"

/// Starts the definition of what programs get in place of libc's `name`. Its C++ name differs, so that libc's
/// declaration, with its promises about null pointers, does not apply.
#define LOCKSTEP_HOOK(result, name, ...)                                                    \
  extern "C" [[gnu::visibility("default")]] result hook_##name(__VA_ARGS__) __asm__(#name); \
  result hook_##name(__VA_ARGS__)

/// A further name of a hook in the same file, such as its 64-bit form.
#define LOCKSTEP_ALIAS(other, name) \
  extern "C" [[gnu::visibility("default"), gnu::alias(#name)]] decltype(hook_##name) hook_##other __asm__(#other)

/// The function that the hook for `name` hides. The first use is not safe in a signal handler.
#define LOCKSTEP_NEXT(name)                                       \
  ([] {                                                           \
    static constinit std::atomic<void*> next;                     \
    if (next == nullptr) next = dlsym(RTLD_NEXT, #name);          \
    return reinterpret_cast<decltype(&hook_##name)>(next.load()); \
  }())

namespace lockstep::private_files {

/// By libc's convention: -1 with `errno` set.
template <class Number = int>
Number to_libc(Result result) {
  constexpr Result largest_error = 4095;
  if (result >= 0 || result < -largest_error) return static_cast<Number>(result);
  errno = static_cast<int>(-result);
  return -1;
}

inline std::nullptr_t null_with(Result error) {
  errno = static_cast<int>(-error);
  return nullptr;
}

}  // namespace lockstep::private_files
