#pragma once

#include <cstdint>

#include "lockstep/initializers.hpp"
#include "lockstep/layer.hpp"

namespace lockstep {

struct EmbeddingOptions {
  std::int64_t vocabulary = 0;
  std::int64_t units = 0;
  Initializer initializer = initializers::uniform(-0.05, 0.05);
};

/// i64 indices of any shape to [..., units]: their rows of "embeddings", which is [vocabulary, units].
class Embedding : public Layer<Embedding>, detail::BuiltIn {
 public:
  using Options = EmbeddingOptions;
  explicit Embedding(Options options);

  Tensor forward(const Tensor& indices);

  Variable embeddings() const { return variable("embeddings"); }
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
};

}  // namespace lockstep
