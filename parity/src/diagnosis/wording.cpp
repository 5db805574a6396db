#include "diagnosis/wording.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

using detail::text;

template <class Real, class... Precision>
std::string digits(Real value, Precision... precision) {
  std::array<char, 32> letters{};
  char* end =
      std::to_chars(letters.data(), letters.data() + letters.size(), value, std::chars_format::general, precision...)
          .ptr;
  return {letters.data(), end};
}

}  // namespace

std::string rounded(double value) { return digits(value, 3); }

std::string number_text(double value, double other) {
  const bool alike = value != other && static_cast<float>(value) == static_cast<float>(other);
  return alike ? digits(value) : digits(static_cast<float>(value));
}

std::string data_text(const Tensor& data, const Tensor& other) {
  const std::vector<double> ours = data.to_vector();
  const std::vector<double> theirs = other.to_vector();
  const auto [here, there] = std::ranges::mismatch(ours, theirs);
  if (here == ours.end() || there == theirs.end() || data.shape() != other.shape()) {
    return ours.size() == 1 ? number_text(ours[0], ours[0]) : text("data of shape ", data.shape());
  }
  if (ours.size() == 1) return number_text(*here, *there);
  return text(number_text(*here, *there), " at index ", here - ours.begin(), " of ", data.shape());
}

std::string setting_text(const detail::AttributeValue& value, const detail::AttributeValue& other) {
  const auto* ours = std::get_if<double>(&value);
  const auto* theirs = std::get_if<double>(&other);
  return ours != nullptr && theirs != nullptr ? number_text(*ours, *theirs) : detail::attribute_text(value);
}

std::string setting_name(std::string_view /*op*/, std::string_view attribute) {
  if (attribute == "before" || attribute == "after") return "padding";
  if (attribute == "key") return "stream";
  return std::string(attribute);
}

std::string some_of(const std::vector<std::string_view>& names) {
  constexpr std::size_t most = 5;
  if (names.size() <= most) return detail::join(names);
  return text(detail::join(std::span(names).first(most - 1)), " and ", names.size() - most + 1, " more");
}

std::string counted(std::size_t count, std::string_view noun) { return text(count, ' ', noun, count == 1 ? "" : "s"); }

}  // namespace lockstep::parity
