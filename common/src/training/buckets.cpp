#include "lockstep/buckets.hpp"

#include <algorithm>

#include "layers/checks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {
namespace {

Tensor filled_up(const Tensor& x, int axis, std::int64_t length, double fill) {
  Shape rest = x.shape();
  rest[axis] = length - x.dim(axis);
  return rest[axis] == 0 ? x : concat({x, full(rest, fill, x.dtype())}, axis);
}

}  // namespace

Buckets::Buckets(std::vector<std::int64_t> lengths, Line line) : lengths_(std::move(lengths)) {
  const detail::OptionCheck check("buckets", line);
  if (lengths_.empty()) check.refuse("needs at least one length");
  std::ranges::sort(lengths_);
  check.at_least_one("a length", lengths_.front());
}

Buckets Buckets::up_to(std::int64_t longest, std::int64_t count, Line line) {
  const detail::OptionCheck check("buckets", line);
  check.at_least_one("longest", longest);
  check.at_least_one("count", count);
  std::vector<std::int64_t> lengths;
  for (std::int64_t length = longest; length > 0; length -= (longest - 1) / count + 1) lengths.push_back(length);
  return Buckets(std::move(lengths), line);
}

std::int64_t Buckets::length_for(std::int64_t length, Line line) const {
  const auto found = std::ranges::lower_bound(lengths_, length);
  if (found != lengths_.end()) return *found;
  detail::OptionCheck("buckets", line)
      .refuse(detail::text("the length ", length, " is above the longest, ", lengths_.back()));
}

PaddedBatch Buckets::pad(const Tensor& batch, double fill, Line line) const {
  const detail::CalledFrom called(line);
  detail::require_least_rank("buckets", batch, 2, "[batch, length, ...]");
  const std::int64_t length = length_for(batch.dim(1), line);
  return {filled_up(batch, 1, length, fill),
          filled_up(ones({batch.dim(0), batch.dim(1)}, DType::boolean), 1, length, 0)};
}

PaddedBatch Buckets::pad(const Tensors& sequences, double fill, Line line) const {
  const detail::CalledFrom called(line);
  if (sequences.empty()) detail::fail("buckets", "there are no sequences");
  std::vector<std::int64_t> lengths;
  for (const Tensor& sequence : sequences) {
    detail::require_least_rank("buckets", sequence, 1, "[length, ...]");
    lengths.push_back(sequence.dim(0));
  }
  const std::int64_t length = length_for(std::ranges::max(lengths), line);
  Tensors rows;
  for (const Tensor& sequence : sequences) rows.push_back(filled_up(sequence, 0, length, fill));
  return {stack(rows, 0), sequence_mask(from_values(lengths, {std::ssize(lengths)}), length)};
}

Tensor sequence_mask(const Tensor& lengths, std::int64_t length, Line line) {
  const detail::CalledFrom called(line);
  if (lengths.dtype() != DType::i64 || lengths.rank() != 1) {
    detail::fail("sequence_mask", detail::text("the lengths must be i64 [batch], not ", lengths.type()));
  }
  const Tensor places = arange(length);
  return places < expand_dims(lengths, 1);
}

}  // namespace lockstep
