#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/io/images.hpp"
#include "lockstep/named.hpp"

namespace lockstep {

struct LoaderOptions {
  std::int64_t batch_size = 32;
  /// Each epoch has its own order, which depends on the seed and the epoch alone.
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// Whether an epoch ends with a short batch of the examples that are left over, or leaves them out.
  bool keep_short_batch = false;
  /// How many batches are read ahead on a thread of the loader's own. With 0 there is no such thread.
  int prefetch = 2;
};

/// Endless batches, epoch after epoch. A batch depends on the options and its number alone, so that number is all there
/// is to the position in the data. One thread uses a loader at a time.
class Loader {
 public:
  /// Gives the examples with these indices. It runs on the loader's thread, so it must not use a model or run ops; it
  /// may make tensors with `from_values`.
  using Fetch = std::function<Named(std::span<const std::int64_t> indices)>;

  /// A batch holds "images" and, if the set has them, "labels".
  explicit Loader(const ImageSet& images, const LoaderOptions& options = {});
  Loader(std::int64_t examples, Fetch fetch, const LoaderOptions& options = {});
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;
  ~Loader();

  std::int64_t batches_per_epoch() const;
  /// Counted from 0, through all epochs. Any order works; counting up is what is read ahead. If reading a batch failed,
  /// the error is thrown here, when that batch is asked for.
  Named batch(std::int64_t number);
  /// The examples of that batch.
  std::vector<std::int64_t> indices(std::int64_t number) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
