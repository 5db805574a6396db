#include <cmath>

#include "lockstep/detail/text.hpp"
#include "report/build.hpp"
#include "report/wording.hpp"

namespace lockstep::parity {
namespace {

std::string percent(double share) {
  const double shown = share < 1 ? std::min(100 * share, 99.0) : 100;
  return rounded(shown, 2) + '%';
}

std::string cost_of(const Rounding& rounding) {
  using detail::text;
  const char* values = rounding.in_backward ? "gradients" : "values";
  switch (rounding.kind) {
    case Rounding::Kind::error:
      return text(values, " that follow from it are off by ", percent(rounding.number),
                  rounding.number < 1 ? "" : " or more");
    case Rounding::Kind::merged:
      return text("whole numbers, such as positions, above ", rounded(rounding.number), " fall together");
    case Rounding::Kind::underflow: return text(percent(rounding.number), " of the ", values, " become zero");
    case Rounding::Kind::overflow: return text(percent(rounding.number), " of the ", values, " overflow");
    case Rounding::Kind::stuck:
      return text(percent(rounding.number), " of the ", rounding.of_average ? "averaged " : "", "weights do not move");
    case Rounding::Kind::other_update:
      return std::isfinite(rounding.number) ? text("the update has ", rounded(rounding.number, 2), " times its length")
                                            : "the update is not finite";
  }
  return {};
}

}  // namespace

std::string text_of(const Rounding& rounding) {
  using detail::text;
  if (rounding.is_of_update()) {
    return text("In ", rounding.format, ", ", cost_of(rounding),
                ". With the same gradients, f64 makes an update that is ", percent(rounding.harm),
                " away from this one.");
  }
  const std::string what = rounding.is_cast
                               ? text(rounding.in_backward ? "A gradient" : "A value", " here is converted to ")
                               : text(rounding.in_backward ? "The gradient of " : "", rounding.op, " runs in ");
  return text(what, rounding.format, ", where ", cost_of(rounding), ". That alone moves the ",
              rounding.of_outputs ? "outputs" : "gradients", " by ", percent(rounding.harm), '.');
}

Cause cause_of(const Rounding& rounding) {
  Cause told{.kind = CauseKind::precision, .subject = rounding.format, .advice = text_of(rounding)};
  (rounding.side == Which::left ? told.left : told.right) = cost_of(rounding);
  (rounding.side == Which::left ? told.right : told.left) = "no such damage";
  return told;
}

}  // namespace lockstep::parity
