#pragma once

namespace lockstep::detail {

/// What the checker must know of an op's arithmetic. The op table tests each op's claims.
struct Numerics {
  enum class Rounding {
    exact,       ///< it moves values, or does one operation whose result IEEE 754 fixes
    inexact,     ///< another correct kernel may be off by about an ulp of each element
    cancelling,  ///< its terms cancel, so an element's error goes with the size of the whole result
  };
  /// Where its result or its gradient jumps.
  enum class Kink {
    none,
    at_zero,
    between_operands,  ///< where its two operands meet
    anywhere,
    settled,  ///< rounding has no say: it tests for equality, or follows the side that an earlier op took
  };
  /// How many terms each of its long sums has.
  enum class Terms {
    few,
    per_result,   ///< its first input is shared out among the results
    per_channel,  ///< all of its first input but the last axis
  };
  enum class Purpose {
    other,
    number,     ///< it has no inputs, and every element is its first attribute
    host_data,  ///< it brings its input in from the host
    draw,       ///< of random numbers
    update,     ///< of weights or statistics, by its settings
    product,    ///< of two operands, element by element
    quotient,
  };

  Rounding rounding;
  Kink kink;
  Terms terms = Terms::few;
  Purpose purpose = Purpose::other;
  /// Its two operands can be swapped.
  bool commutes = false;

  constexpr Numerics with(Kink where) const { return {rounding, where, terms, purpose, commutes}; }
  constexpr Numerics with(Terms summed) const { return {rounding, kink, summed, purpose, commutes}; }
  constexpr Numerics with(Purpose what) const { return {rounding, kink, terms, what, commutes}; }
  constexpr Numerics commuting() const { return {rounding, kink, terms, purpose, true}; }
};

using Kink = Numerics::Kink;
using Terms = Numerics::Terms;
using Purpose = Numerics::Purpose;

// What declarations start from, as in `exact_op.with(Kink::at_zero)`. All three are smooth.
inline constexpr Numerics exact_op{Numerics::Rounding::exact, Kink::none};
inline constexpr Numerics inexact_op{Numerics::Rounding::inexact, Kink::none};
inline constexpr Numerics cancelling_op{Numerics::Rounding::cancelling, Kink::none};

/// What the checker assumes of an op that declares nothing.
inline constexpr Numerics undeclared_op = inexact_op.with(Kink::anywhere);

}  // namespace lockstep::detail
