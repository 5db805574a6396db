#include "disagreement.hpp"

#include <algorithm>
#include <functional>
#include <vector>

#include "lockstep/detail/text.hpp"

namespace lockstep::distributed {
namespace {

using detail::take_until;
using detail::text;

/// The op, with the first detail in which it differs from the other's.
std::string describe(const Position& position, const Position& other) {
  std::string_view own = position.subject;
  std::string_view others = other.subject;
  std::string words(take_until(own, '\n'));
  const bool same_op = take_until(others, '\n') == words;
  if (!same_op && !own.empty()) words += text(" of ", take_until(own, '\n'));
  while (same_op && own != others) {
    const std::string_view detail = take_until(own, '\n');
    if (detail == take_until(others, '\n')) continue;
    words += text(" with ", detail.empty() ? "nothing more" : detail);
    break;
  }
  const std::string place =
      text(position.layer, position.layer.empty() || position.remark.empty() ? "" : ", ", position.remark);
  return place.empty() ? words : text(words, " (", place, ')');
}

std::string describe(const detail::RankProgress& progress) {
  return text("sharded ", progress.shards, " batches and failed at ", progress.failures, " steps or batches");
}

}  // namespace

std::uint64_t Position::digest() const {
  const std::hash<std::string_view> hash;
  return (hash(subject) * 31 + hash(layer)) * 31 + hash(text(progress.shards, ' ', progress.failures));
}

std::string Position::encode() const {
  return text(progress.shards, '\0', progress.failures, '\0', subject, '\0', layer, '\0', remark);
}

Position Position::decode(std::string_view bytes) {
  const auto number = [&] { return std::stoll(std::string(take_until(bytes, '\0'))); };
  const detail::RankProgress progress{number(), number()};
  const std::string_view subject = take_until(bytes, '\0');
  const std::string_view layer = take_until(bytes, '\0');
  return {subject, layer, bytes, progress};
}

std::string describe_disagreement(std::span<const Position> positions) {
  std::vector<std::uint64_t> digests;
  for (const Position& position : positions) digests.push_back(position.digest());
  const auto company = [&](std::uint64_t digest) { return std::ranges::count(digests, digest); };
  const auto usual = std::ranges::max_element(digests, {}, company) - digests.begin();
  const auto odd =
      std::ranges::find_if(digests, [&](auto digest) { return digest != digests[usual]; }) - digests.begin();
  const auto further = company(digests[usual]) - 1;
  if (positions[odd].subject == positions[usual].subject && positions[odd].layer == positions[usual].layer) {
    return text("the ranks are at different steps: rank ", odd, " has ", describe(positions[odd].progress),
                ", but rank ", usual, " has ", describe(positions[usual].progress),
                ". Skip a step on all ranks or on none; broadcast_state and resume bring them together again");
  }
  return text("the ranks disagree: rank ", odd, " is at ", describe(positions[odd], positions[usual]), ", but rank ",
              usual, further == 0 ? " is" : text(" and ", further, " more are"), " at ",
              describe(positions[usual], positions[odd]));
}

}  // namespace lockstep::distributed
