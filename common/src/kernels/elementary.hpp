#pragma once

#include <cstdint>

// Functions of single numbers, from nothing but the operations that IEEE 754 fixes to the bit. The C library's differ
// between its versions and between CPUs, so none of those may feed an f32 result.
namespace lockstep::detail::kernels::elementary {

float sin(float x);
float cos(float x);
/// With the special cases of C's `pow`.
float pow(float base, double exponent);
/// For a finite, normal x above 0.
double log(double x);
/// By repeated squaring.
double whole_power(double base, std::uint64_t exponent);

}  // namespace lockstep::detail::kernels::elementary
