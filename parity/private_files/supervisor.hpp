#pragma once

// Some code calls the kernel without libc: Rust's does in safetensors, and Go's always. A seccomp filter hands those
// calls to the supervisor, which makes them in the view.
namespace lockstep::private_files {

/// Returns in a child, while this process supervises all its descendants and then ends with its status. It must be
/// their ancestor in order to read their memory. Does nothing where the kernel cannot hand over calls.
void continue_under_supervisor();

}  // namespace lockstep::private_files
