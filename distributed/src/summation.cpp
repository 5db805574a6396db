#include "summation.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace lockstep::distributed {
namespace {

/// What a rank adds up at a time: little enough to stay in its cache from arrival to departure.
constexpr std::size_t slice_bytes = std::size_t{256} << 10;
/// A tensor with less than this for each rank is packed with others. Larger ones travel from where they lie.
constexpr std::size_t least_unpacked_bytes = std::size_t{64} << 10;
/// Up to this much arriving at each rank, one call that sends everything to everyone beats two that send less.
constexpr std::size_t most_gathered_bytes = std::size_t{64} << 10;

template <class Element>
void add(const std::byte* left, const std::byte* right, std::byte* result, std::size_t bytes) {
  const auto* first = reinterpret_cast<const Element*>(left);
  const auto* second = reinterpret_cast<const Element*>(right);
  auto* sums = reinterpret_cast<Element*>(result);
  const std::size_t count = bytes / sizeof(Element);
#pragma omp simd
  for (std::size_t index = 0; index < count; ++index) sums[index] = first[index] + second[index];
}

std::byte* at_least(std::vector<std::byte>& buffer, std::size_t bytes) {
  if (buffer.size() < bytes) buffer.resize(bytes);
  return buffer.data();
}

}  // namespace

void Summation::sum(DType dtype, std::span<const detail::Summand> summands) {
  const auto bytes_of = [&](const detail::Summand& summand) { return summand.count * size_of(dtype); };
  std::vector<detail::Summand> small;
  std::size_t filled = 0;
  for (const detail::Summand& summand : summands) {
    const std::size_t bytes = bytes_of(summand);
    if (bytes >= least_unpacked_bytes * communicator_.size()) {
      sum_bytes(dtype, static_cast<const std::byte*>(summand.own), static_cast<std::byte*>(summand.total), bytes);
    } else if (bytes > 0) {
      std::memcpy(at_least(packed_, filled + bytes) + filled, summand.own, bytes);
      filled += bytes;
      small.push_back(summand);
    }
  }
  if (small.empty()) return;
  sum_bytes(dtype, packed_.data(), packed_.data(), filled);
  const std::byte* next = packed_.data();
  for (const detail::Summand& summand : small) {
    std::memcpy(summand.total, next, bytes_of(summand));
    next += bytes_of(summand);
  }
}

void Summation::sum_bytes(DType dtype, const std::byte* own, std::byte* total, std::size_t bytes) {
  const std::size_t ranks = communicator_.size();
  if (bytes * (ranks - 1) <= most_gathered_bytes) {
    communicator_.all_gather(own, bytes, at_least(received_, ranks * bytes));
    return add_up(dtype, own, bytes, total, bytes);
  }
  for (std::size_t done = 0; done < bytes; done += ranks * slice_bytes) {
    sum_in_slices(dtype, own + done, total + done, std::min(ranks * slice_bytes, bytes - done));
  }
}

void Summation::sum_in_slices(DType dtype, const std::byte* own, std::byte* total, std::size_t bytes) {
  constexpr std::size_t cache_line = 64;
  const std::size_t ranks = communicator_.size();
  const std::size_t pitch = (bytes + ranks * cache_line - 1) / (ranks * cache_line) * cache_line;
  std::vector<std::size_t> lengths(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank)
    lengths[rank] = std::min(pitch, bytes - std::min(rank * pitch, bytes));
  const Parts slices(lengths);
  const int start = slices.starts[communicator_.rank()];

  communicator_.scatter(own, slices, at_least(received_, ranks * pitch), pitch);
  add_up(dtype, own + start, pitch, total + start, lengths[communicator_.rank()]);
  communicator_.all_gather_parts(total, slices);
}

void Summation::add_up(DType dtype, const std::byte* own, std::size_t pitch, std::byte* total, std::size_t bytes) {
  // Unsigned, so that an integer sum wraps around.
  const auto add_two = dtype == DType::f32 ? add<float> : dtype == DType::f64 ? add<double> : add<std::uint64_t>;
  const auto slot = [&](int rank) { return received_.data() + rank * pitch; };
  const auto values_of = [&](int rank) { return rank == communicator_.rank() ? own : slot(rank); };
  const std::byte* so_far = values_of(0);
  for (int rank = 1; rank < communicator_.size(); ++rank) {
    std::byte* result = rank + 1 == communicator_.size() ? total : slot(communicator_.rank());
    add_two(so_far, values_of(rank), result, bytes);
    so_far = result;
  }
}

}  // namespace lockstep::distributed
