#pragma once

namespace lockstep::detail {

/// Rises whenever a release changes any bit of any result. Records and checkpoints name the arithmetic that made them;
/// those that name none are of arithmetic 1.
inline constexpr int arithmetic = 3;

}  // namespace lockstep::detail
