#include "trace/signature.hpp"

#include <bit>
#include <bitset>

namespace lockstep::parity {
namespace {

using Sources = std::bitset<512>;

std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0;
  for (const char letter : text) hash = hash * 131 + static_cast<unsigned char>(letter);
  return mix(hash, text.size());
}

std::uint64_t hash_of(const Source& source) { return mix(hash_of(source.file), source.line); }

std::uint64_t hash_of(const Key& key) {
  return mix(mix(hash_of(key.path), static_cast<int>(key.group)), key.occurrence);
}

std::uint64_t settings_of(const Node& node) {
  if (!node.op) return node.is_constant() ? hash_of(to_string(node.shape)) : 0;
  std::uint64_t hash = 0;
  for (const Attribute& attribute : node.op->attributes) hash = mix(hash, hash_of_value(attribute.value));
  return hash;
}

std::uint64_t hash_of_name(const Node& node) {
  if (node.op) return hash_of(node.op->name);
  return node.key ? hash_of(*node.key) : node.variable ? hash_of(node.variable->key) : 0;
}

/// The batch has bits of its own, so that the weights of a large model cannot crowd it out.
Sources sources_of(const Node& node) {
  constexpr std::size_t for_batch = 128;
  Sources sources;
  if (node.in(Group::input)) sources.set(hash_of_name(node) % for_batch);
  if (node.variable ? node.variable->key.group == Group::param : node.in(Group::param))
    sources.set(for_batch + hash_of_name(node) % (sources.size() - for_batch));
  return sources;
}

void add_losses(const Trace& trace, std::vector<Signature>& all) {
  for (int index = trace.size() - 1; index >= 0; --index) {
    const Node& node = trace[index];
    if (node.kind == Node::Kind::result && node.in(Group::loss))
      all[index].losses = std::uint64_t{1} << (hash_of(*node.key) % 64);
    if (node.kind == Node::Kind::read) continue;
    for (const Value input : node.inputs) all[input.node].losses |= all[index].losses;
  }
}

}  // namespace

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ (hash >> 31)) * 0x9e3779b97f4a7c15 + value + 1;
  return (hash ^ (hash >> 29)) * 0xbf58476d1ce4e5b9;
}

std::uint64_t hash_of_value(const AttributeValue& value) {
  const auto* real = std::get_if<double>(&value);
  return real != nullptr ? std::bit_cast<std::uint32_t>(static_cast<float>(*real))
                         : hash_of(detail::attribute_text(value));
}

std::vector<Signature> signatures(const Trace& trace) {
  std::vector<std::uint64_t> call_places;
  call_places.reserve(trace.calls.size());
  for (const LayerCall& call : trace.calls) {
    call_places.push_back(mix(call.parent == none ? 0 : call_places[call.parent], hash_of(call.source)));
  }

  std::vector<Signature> all;
  std::vector<Sources> sources;
  for (const Node& node : trace.nodes) {
    Signature own{.role = mix(static_cast<std::uint64_t>(node.kind), hash_of_name(node))};
    own.label = node.op ? mix(own.role, hash_of(node.place.path)) : own.role;
    own.place = mix(node.call == none ? 0 : call_places[node.call], hash_of(node.place.source));
    own.local = own.exact = mix(own.label, settings_of(node));
    own.loose = own.label;
    Sources reached = node.kind == Node::Kind::data || node.kind == Node::Kind::read ? sources_of(node) : Sources();
    for (std::size_t slot = 0; slot < node.inputs.size() && node.kind != Node::Kind::read; ++slot) {
      const auto [input, output] = node.inputs[slot];
      const std::uint64_t position = mix(node.op && node.op->numerics.commutes ? 0 : slot, output);
      own.exact += mix(all[input].exact, position);
      own.loose += mix(all[input].loose, position);
      if (trace[input].is_constant()) own.local += mix(all[input].local, position);
      reached |= sources[input];
    }
    own.sources = reached.none() ? 0 : std::hash<Sources>()(reached);
    sources.push_back(reached);
    all.push_back(own);
  }
  add_losses(trace, all);
  return all;
}

std::uint64_t fingerprint(const Trace& trace) {
  std::uint64_t hash = 0;
  const std::vector<Signature> all = signatures(trace);
  // The modes log a loop's ops in other orders, so only the results count, in no order.
  for (int node = 0; node < trace.size(); ++node)
    hash += trace[node].kind == Node::Kind::result ? mix(all[node].loose, 0) : 0;
  return hash;
}

}  // namespace lockstep::parity
