#pragma once

#include <optional>

#include "traced.hpp"

namespace lockstep::detail {

/// Host code often treats a small, an odd or a large batch in a way of its own.
inline constexpr std::array<std::int64_t, 16> probed_batches{1, 2,  3,  4,  5,   6,    7,    8,
                                                             9, 17, 32, 63, 100, 1025, 4096, 55'441};

/// Where a file that is written from `fitted`, the traces at `traced_batches`, would compute something else at `batch`
/// than `real`, the trace at that size. The site is empty if they only return other values.
std::optional<Site> find_departure(const std::vector<Traced>& fitted, const Traced& real, std::int64_t batch);

}  // namespace lockstep::detail
