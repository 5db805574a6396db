#pragma once

#include "kernel.hpp"

namespace lockstep::private_files {

/// Their users fall back on other calls, as they must on an older kernel. The numbers are those of fchmodat2, the
/// xattrat family and file_setattr, which some systems' headers lack.
inline constexpr auto withheld_calls =
    std::to_array<long>({SYS_openat2, SYS_open_by_handle_at, SYS_io_uring_setup, 452, 463, 464, 465, 466, 469});

/// Makes any system call in the view.
Result dispatch(long number, const Words& words);

}  // namespace lockstep::private_files
