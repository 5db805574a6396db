#include "compare/outputs.hpp"

#include <algorithm>

namespace lockstep::parity {
namespace {

/// Keeps the search linear for a layer in a long loop.
constexpr int most_calls = 16;

bool agree(const Tensor& one, const Tensor& other) {
  return one.shape() == other.shape() && distance(one, other).rms <= 1e-4 * root_mean_square(one);
}

bool another_call_gave(const Tensor& output, const std::string& layer, const Values& side) {
  for (int call = 1; call <= most_calls; ++call) {
    const Tensor* other = find(side, {Group::output, layer, call});
    if (other == nullptr) return false;
    if (agree(output, *other)) return true;
  }
  return false;
}

}  // namespace

bool is_comparable_output(const Key& key, const Values& left, const Values& right) {
  const Tensor* ours = find(left, key);
  const Tensor* theirs = find(right, key);
  if (ours == nullptr || theirs == nullptr) return false;
  const std::string& layer = key.path;
  const bool repeated = left.contains({Group::output, layer, 2}) || right.contains({Group::output, layer, 2});
  if (!repeated || agree(*ours, *theirs)) return true;
  return !another_call_gave(*ours, layer, right) && !another_call_gave(*theirs, layer, left);
}

double flipped_share(const Values& left, const Values& right) {
  double largest = 0;
  for (const auto& [key, output] : only(left, Group::output)) {
    const Tensor* other = find(right, key);
    if (other == nullptr || !agree(output, *other)) continue;
    const std::vector<double> ours = output.to_vector();
    const std::vector<double> theirs = other->to_vector();
    double flipped = 0;
    double positive = 0;
    for (std::size_t index = 0; index < ours.size(); ++index) {
      if ((ours[index] > 0) != (theirs[index] > 0)) ++flipped;
      if (ours[index] > 0 || theirs[index] > 0) ++positive;
    }
    if (flipped > 0) largest = std::max(largest, flipped / positive);
  }
  return largest;
}

}  // namespace lockstep::parity
