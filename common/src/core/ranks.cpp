#include "lockstep/detail/ranks.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops/shaping.hpp"

namespace lockstep::detail {
namespace {

/// Each name and its digest, all ended by null characters.
std::string list_digests(const Named& tensors) {
  std::string list;
  for (const auto& [name, tensor] : tensors) {
    const std::span<const std::byte> bytes = tensor.bytes();
    const std::size_t digest =
        std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    list += text(name, '\0', tensor.type(), digest, '\0');
  }
  return list;
}

std::map<std::string_view, std::string_view> read_digests(std::string_view list) {
  std::map<std::string_view, std::string_view> digests;
  while (!list.empty()) {
    const std::string_view name = take_until(list, '\0');
    digests[name] = take_until(list, '\0');
  }
  return digests;
}

}  // namespace

Replica::Replica(Ranks& job)
    : ranks(job), share(scalar(0, DType::f64), "shard/share"), place(zeros({2}, DType::i64), "shard/place") {
  take_shard(job.size());
  ranks.progress = {};
}

Shard Replica::take_shard(std::int64_t batch_size) {
  if (context().step != 0) fail("shard", "a batch must be sharded outside the step, which then takes the shard");
  if (batch_size < 1) fail("shard", text("a batch needs at least one example, not ", batch_size));
  const std::int64_t rank = ranks.rank();
  const std::int64_t least = batch_size / ranks.size();
  const std::int64_t spare = batch_size % ranks.size();
  const std::int64_t first = rank * least + std::min(rank, spare);
  const std::int64_t count = least + (rank < spare ? 1 : 0);
  share.assign(scalar(static_cast<double>(count) / static_cast<double>(batch_size), DType::f64));
  place.assign(from_values(std::array{first, count}, {2}));
  empty = count == 0;
  ++ranks.progress.shards;
  return {first, count};
}

Named Replica::shard(const Named& batch) {
  const auto leader = std::ranges::find_if(batch, [](const Named::Entry& entry) { return entry.second.rank() > 0; });
  if (leader == batch.end()) fail("shard", "the batch has no tensor with an axis of examples");
  const std::int64_t examples = leader->second.dim(0);
  for (const auto& [name, tensor] : batch) {
    if (tensor.rank() == 0 || tensor.dim(0) == examples) continue;
    fail("shard", text("the first axis must count the examples, but \"", leader->first, "\" is ",
                       leader->second.shape(), " and \"", name, "\" is ", tensor.shape()));
  }
  const auto [first, count] = take_shard(examples);
  Named part;
  for (const auto& [name, tensor] : batch) {
    part.set(name, tensor.rank() == 0 ? tensor : slice(tensor, {{first, first + count}}));
  }
  return part;
}

Replica*& current_replica() {
  thread_local constinit Replica* replica = nullptr;
  return replica;
}

void count_failure() {
  if (current_replica() != nullptr) ++current_replica()->ranks.progress.failures;
}

std::string replica_key() {
  const Replica* replica = current_replica();
  if (replica == nullptr) return {};
  // A trace that reads the variable keeps it alive, so no later replica has this address.
  const auto address = reinterpret_cast<std::uintptr_t>(&state_of(replica->share));
  return text(address, replica->empty ? 'e' : 'f', replica->imposed ? static_cast<int>(*replica->imposed) : -1);
}

std::vector<Dissent> find_dissent(Ranks& ranks, const Named& own) {
  const std::vector<std::string> lists = ranks.gather("a comparison of the replicas", list_digests(own));
  const auto first = read_digests(lists[0]);
  std::map<std::string_view, int> dissenters;
  for (int rank = 1; rank < ranks.size(); ++rank) {
    std::vector<std::pair<std::string_view, std::string_view>> apart;
    std::ranges::set_symmetric_difference(first, read_digests(lists[rank]), std::back_inserter(apart));
    for (const auto& [name, digest] : apart) dissenters.try_emplace(name, rank);
  }
  std::vector<Dissent> found;
  found.reserve(dissenters.size());
  for (const auto& [name, rank] : dissenters) found.push_back({std::string(name), rank});
  return found;
}

}  // namespace lockstep::detail
