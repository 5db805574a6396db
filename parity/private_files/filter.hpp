#pragma once

#include <string_view>

#include "kernel.hpp"

namespace lockstep::private_files {

/// A system call that goes to the supervisor, unless the library itself makes it.
struct Trap {
  enum class When {
    always,
    /// Only from a program at a fixed address, as static ones are. The loader's many calls are left alone.
    from_static,
    /// As `from_static`, and whenever its flags for opening can change a file.
    opening,
  };

  long number;
  /// A letter for each argument that means something only in the caller:
  /// d a descriptor, p a path, t a text, o flags for opening, a a socket's address, T times,
  /// S room for a `stat`, X room for a `statx`.
  std::string_view arguments;
  When when = When::always;
  bool gives_descriptor = when == When::opening;
};

const Trap* find_trap(long number);

/// For this thread and its descendants. Returns the descriptor that receives their calls.
Result install_filter();

}  // namespace lockstep::private_files
