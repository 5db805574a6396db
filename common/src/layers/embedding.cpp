#include "lockstep/layers/embedding.hpp"

#include "layers/checks.hpp"
#include "lockstep/ops/shaping.hpp"

namespace lockstep {

Embedding::Embedding(Options options) : options_(std::move(options)) {
  const detail::OptionCheck check("embedding", *this);
  check.at_least_one("vocabulary", options_.vocabulary);
  check.at_least_one("units", options_.units);
}

Tensor Embedding::forward(const Tensor& indices) {
  const detail::CalledFrom caller({line(), "embedding"});
  return gather(parameter("embeddings", {options_.vocabulary, options_.units}, options_.initializer).value(), indices);
}

}  // namespace lockstep
