#pragma once

#include <array>
#include <map>

#include "graph_writer.hpp"

namespace lockstep::detail {

/// A trace has only numbers for extents. So a step is traced at these batch sizes, and each number that differs must
/// lie on a line through them. They are large and have many divisors, so that they meet no other extent by chance, and
/// any split of the batch works.
inline constexpr std::array<std::int64_t, 3> traced_batches{55'440, 110'880, 277'200};

/// What a file makes, at `batch`, of a number that is `first` and `second` in the first two traces.
constexpr std::int64_t fitted(std::int64_t first, std::int64_t second, std::int64_t batch) {
  return (second - first) * batch / traced_batches[0] + first - (second - first);
}

/// Works numbers out in the ONNX graph from the batch size that it is given.
class FreeBatch {
 public:
  /// `input` names one whose first axis is the batch.
  FreeBatch(GraphWriter& writer, std::string input) : writer_(writer), input_(std::move(input)) {}

  /// A list of i64 that is `lists[i]` in trace i. Throws the bare cause if it does not follow the batch linearly.
  std::string integers(const std::vector<Integers>& lists);
  /// The same for one number, as a scalar.
  std::string number(const Integers& values, DType dtype);

 private:
  GraphWriter& writer_;
  std::string input_;
  std::string batch_;
  std::map<std::vector<Integers>, std::string> known_;
};

}  // namespace lockstep::detail
