#include "lockstep/key_value_cache.hpp"

#include "layers/checks.hpp"
#include "lockstep/detail/require.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {

KeyValueCache::KeyValueCache(std::int64_t capacity, Line line) : capacity_(capacity) {
  const detail::OptionCheck check("key_value_cache", line);
  check.at_least_one("capacity", capacity);
  if (detail::context().step != 0)
    check.refuse("must be made outside a step, or each run of the step would make a new one");
  length_ = Variable(scalar(0, DType::i64), "cache/length");
}

Tensor KeyValueCache::positions(std::int64_t count, Line line) const {
  const detail::CalledFrom called(line);
  const Tensor offsets = arange(count);
  return length_ + offsets;
}

Tensor KeyValueCache::append(Variable& stored, const char* name, const Tensor& added, const Tensor& places) const {
  Type type = added.type();
  type.shape[1] = capacity_;
  if (!stored.defined()) {
    const detail::OutsideStep outside;
    stored = Variable(zeros(type.shape, type.dtype), detail::text("cache/", name));
  }
  if (stored.type() != type) {
    detail::fail("key_value_cache",
                 detail::text("holds ", name, " of ", stored.type(), ", which ", added.type(), " do not fit"));
  }
  Tensor all = scatter(stored, places, added, 1);
  stored.assign(all);
  return all;
}

Tensor KeyValueCache::attend(const Tensor& queries, const Tensor& keys, const Tensor& values, Line line) {
  const detail::CalledFrom called({line, "key_value_cache"});
  for (const Tensor* x : {&queries, &keys, &values}) {
    detail::require_rank("key_value_cache", *x, 4, "[batch, count, heads, size]");
    if (x->dim(1) != queries.dim(1)) detail::fail("key_value_cache", "needs as many keys and values as queries");
  }
  const std::int64_t count = queries.dim(1);
  const Tensor places = reshape(positions(count), {1, count, 1, 1});
  detail::require_all(places < capacity_, detail::text("is full: its capacity is ", capacity_, " tokens"));
  const Tensor all_keys = append(keys_, "keys", keys, places);
  const Tensor all_values = append(values_, "values", values, places);
  length_.assign(length_ + count);
  const Tensor slots = arange(capacity_);
  return dot_product_attention(queries, all_keys, all_values, {.mask = slots <= reshape(places, {1, 1, count, 1})});
}

void KeyValueCache::reset(Line line) {
  const detail::CalledFrom called(line);
  for (const Variable& variable : {length_, keys_, values_}) {
    if (variable.defined()) variable.assign(zeros(variable.shape(), variable.dtype()));
  }
}

}  // namespace lockstep
