#include "lockstep/random.hpp"

#include "kernels/random.hpp"
#include "lockstep/detail/draw.hpp"
#include "lockstep/detail/ranks.hpp"
#include "lockstep/model.hpp"
#include "model/module_state.hpp"
#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

/// The values of one draw of a stream, from the draw's number and, in a data-parallel job, the shard's place.
struct Draw {
  static constexpr std::string_view name = "random";
  Distribution distribution;
  std::int64_t key;
  Shape shape;
  DType dtype;

  void attributes(AttributeVisitor& visit) {
    static constexpr std::array<std::string_view, 2> distributions{"uniform", "normal"};
    visit("distribution", distribution, distributions);
    visit("key", key);
    visit("shape", shape);
    visit("dtype", dtype);
  }
  Numerics numerics() const { return exact_op.with(Purpose::draw); }
  Traits traits() const { return {.differentiable_outputs = 0}; }
  Types infer(TypeSpan /*inputs*/) const { return {{dtype, shape}}; }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return kernels::random(distribution, static_cast<std::uint64_t>(key), dtype, shape.count(), inputs.size() > 1);
  }
};

Tensor draw(Distribution distribution, const DrawSource& source, const Shape& shape, DType dtype) {
  return bind_all(Draw{distribution, static_cast<std::int64_t>(source.key), shape, dtype}, source.operands).front();
}

/// The finaliser of SplitMix64.
std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

DrawSource DrawSource::next_of(Random& stream) {
  const Override<std::string_view> here(context().site.path, stream.path());
  DrawSource source{stream.key_, {stream.draws_.value()}};
  stream.draws_.assign(source.operands[0] + 1);
  // Each rank takes its own stretch of the draw.
  if (const Replica* replica = current_replica()) source.operands.push_back(replica->place.value());
  return source;
}

Tensor DrawSource::uniform(const Shape& shape, DType dtype) const {
  return draw(Distribution::uniform, *this, shape, dtype);
}

std::uint64_t stream_key(std::uint64_t seed, std::string_view path) {
  std::uint64_t key = scramble(seed + 0x9e3779b97f4a7c15);
  for (const char letter : path) key = scramble(key + static_cast<unsigned char>(letter));
  return key;
}

}  // namespace detail

using detail::CalledFrom;
using detail::Distribution;

Tensor Sampler::uniform(const Shape& shape, Line line) {
  const CalledFrom caller(line);
  return detail::draw(Distribution::uniform, {key_, {scalar(static_cast<double>(draws_++), DType::i64)}}, shape,
                      DType::f32);
}

Tensor Sampler::normal(const Shape& shape, Line line) {
  const CalledFrom caller(line);
  return detail::draw(Distribution::normal, {key_, {scalar(static_cast<double>(draws_++), DType::i64)}}, shape,
                      DType::f32);
}

Random::Random()
    : key_(detail::stream_key(model().seed(), path())),
      draws_(variable(Role::random, "draws", {DType::i64, {}},
                      [](const Shape& shape, Sampler& /*sampler*/) { return zeros(shape, DType::i64); })) {}

Tensor Random::uniform(const Shape& shape, Line line) {
  const CalledFrom caller(line);
  const detail::Override<std::string_view> here(detail::context().site.path, path());
  return detail::draw(Distribution::uniform, detail::DrawSource::next_of(*this), shape, dtype());
}

Tensor Random::normal(const Shape& shape, Line line) {
  const CalledFrom caller(line);
  const detail::Override<std::string_view> here(detail::context().site.path, path());
  return detail::draw(Distribution::normal, detail::DrawSource::next_of(*this), shape, dtype());
}

}  // namespace lockstep
