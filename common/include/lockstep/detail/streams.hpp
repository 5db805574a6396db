#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep::detail {

/// The key of the random stream of a variable or module.
std::uint64_t stream_key(std::uint64_t seed, std::string_view path);

}  // namespace lockstep::detail
