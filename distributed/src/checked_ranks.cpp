#include "checked_ranks.hpp"

#include <algorithm>
#include <utility>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/log.hpp"

namespace lockstep::distributed {

std::optional<std::vector<std::size_t>> CheckedRanks::announce(std::uint64_t digest, std::size_t bytes) {
  struct Header {
    std::uint64_t digest;
    std::uint64_t bytes;
  };
  const Header own{digest, bytes};
  std::vector<Header> all(size());
  communicator_.wait_and_gather(&own, sizeof own, all.data());
  std::vector<std::size_t> lengths;
  for (const Header& header : all) {
    if (header.digest != digest) return std::nullopt;
    lengths.push_back(header.bytes);
  }
  return lengths;
}

std::vector<std::size_t> CheckedRanks::agree(std::string_view subject, std::size_t bytes) {
  const detail::Site& site = detail::context().site;
  ++communicator_.traffic.collectives;
  if (auto lengths = announce(Position{subject, site.path, {}, progress}.digest(), bytes)) return std::move(*lengths);
  // Outside ops and the functions that take a line, the site's is not the user's.
  const std::string line = detail::context().pinned ? to_string(site.line) : "";
  throw Error(explain({subject, site.path, line, progress}));
}

std::vector<std::string> CheckedRanks::exchange(std::string_view own, std::span<const std::size_t> lengths) {
  const Parts parts(lengths);
  std::string all(parts.total, '\0');
  std::ranges::copy(own, all.begin() + parts.starts[rank()]);
  if (!all.empty()) communicator_.all_gather_parts(all.data(), parts);
  std::vector<std::string> each(size());
  for (int other = 0; other < size(); ++other) each[other] = all.substr(parts.starts[other], lengths[other]);
  return each;
}

std::string CheckedRanks::explain(const Position& own) {
  const std::string encoded = own.encode();
  const std::vector<std::string> all = exchange(encoded, announce(0, encoded.size()).value());
  std::vector<Position> positions(all.size());
  std::ranges::transform(all, positions.begin(), Position::decode);
  return describe_disagreement(positions);
}

void CheckedRanks::sum(std::string_view subject, DType dtype, std::span<const detail::Summand> summands) {
  agree(subject, 0);
  summation_.sum(dtype, summands);
}

std::vector<std::string> CheckedRanks::gather(std::string_view subject, std::string_view own) {
  return exchange(own, agree(subject, own.size()));
}

std::vector<std::string> CheckedRanks::leave(std::string_view reason) {
  const Position end{.subject = "the end of the job", .remark = reason};
  // A rank without a reason has no error of its own to show that something went wrong.
  bool warn = reason.empty();
  progress = {};
  while (true) {
    if (const auto lengths = announce(end.digest(), reason.size())) return exchange(reason, *lengths);
    const std::string disagreement = explain(end);
    if (std::exchange(warn, false)) detail::log_warning(disagreement);
  }
}

}  // namespace lockstep::distributed
