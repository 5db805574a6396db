#include "lockstep/io/loader.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <numeric>
#include <thread>

#include "io/formats/bytes.hpp"
#include "lockstep/detail/ranks.hpp"
#include "seeded_stream.hpp"

namespace lockstep {
namespace {

constexpr int max_prefetch = 1024;
constexpr std::int64_t max_batch_number = std::int64_t{1} << 62;

/// Which examples make up each batch.
class Order {
 public:
  Order(std::int64_t examples, const LoaderOptions& options) : examples_(examples), options_(options) {
    if (options.batch_size < 1) io::refuse("[loader] batch_size must be at least 1, not ", options.batch_size);
    if (examples < 1) io::refuse("[loader] needs at least one example, and has ", examples);
    if (batches_per_epoch() == 0) {
      io::refuse("[loader] ", examples, " examples do not fill a batch of ", options.batch_size,
                 "; use a smaller batch, or keep_short_batch");
    }
  }

  std::int64_t batches_per_epoch() const {
    const bool short_batch = options_.keep_short_batch && examples_ % options_.batch_size != 0;
    return examples_ / options_.batch_size + (short_batch ? 1 : 0);
  }

  std::vector<std::int64_t> indices(std::int64_t number) {
    if (number < 0 || number > max_batch_number) io::refuse("[loader] there is no batch ", number);
    arrange(number / batches_per_epoch());
    const std::int64_t first = number % batches_per_epoch() * options_.batch_size;
    return {order_.begin() + first, order_.begin() + first + std::min(options_.batch_size, examples_ - first)};
  }

 private:
  void arrange(std::int64_t epoch) {
    if (epoch == epoch_) return;
    order_.resize(static_cast<std::size_t>(examples_));
    std::iota(order_.begin(), order_.end(), 0);
    epoch_ = epoch;
    if (!options_.shuffle) return;
    io::SeededStream stream(options_.seed, static_cast<std::uint64_t>(epoch));
    for (std::size_t left = order_.size(); left > 1; --left) std::swap(order_[left - 1], order_[stream.below(left)]);
  }

  std::int64_t examples_;
  LoaderOptions options_;
  std::int64_t epoch_ = -1;
  std::vector<std::int64_t> order_;
};

/// Runs tasks in order on a thread of its own. Those that have not begun when it ends never run.
class Worker {
 public:
  std::future<Named> submit(std::function<Named()> work) {
    const std::lock_guard lock(mutex_);
    tasks_.emplace_back(std::move(work));
    wake_.notify_one();
    return tasks_.back().get_future();
  }
  void drop_waiting() {
    const std::lock_guard lock(mutex_);
    tasks_.clear();
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [&] { return !tasks_.empty(); }) && !stop.stop_requested()) {
      std::packaged_task<Named()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::packaged_task<Named()>> tasks_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

Loader::Fetch fetch_from(const ImageSet& images) {
  return [images](std::span<const std::int64_t> indices) {
    Named batch{{"images", images.images(indices)}};
    if (images.has_labels()) batch.set("labels", images.labels(indices));
    return batch;
  };
}

}  // namespace

class Loader::State {
 public:
  State(std::int64_t examples, Fetch fetch, const LoaderOptions& options)
      : order(examples, options), fetch_(std::move(fetch)), prefetch_(options.prefetch) {
    if (!fetch_) io::refuse("[loader] needs a function that fetches examples");
    if (prefetch_ < 0 || prefetch_ > max_prefetch) {
      io::refuse("[loader] prefetch must be 0 to ", max_prefetch, ", not ", prefetch_);
    }
    if (prefetch_ > 0) worker_.emplace();
  }

  Named batch(std::int64_t number) {
    if (!worker_) return fetch_(order.indices(number));
    if (number != next_) {
      worker_->drop_waiting();
      ahead_.clear();
      next_ = number;
    }
    while (std::ssize(ahead_) <= prefetch_) {
      ahead_.push_back(
          worker_->submit([this, indices = order.indices(next_ + std::ssize(ahead_))] { return fetch_(indices); }));
    }
    std::future<Named> wanted = std::move(ahead_.front());
    ahead_.pop_front();
    ++next_;
    return wanted.get();
  }

  Order order;

 private:
  Fetch fetch_;
  int prefetch_;
  /// The batches from `next_` on.
  std::deque<std::future<Named>> ahead_;
  std::int64_t next_ = 0;
  /// Last, so that its thread ends before what it uses.
  std::optional<Worker> worker_;
};

Loader::Loader(const ImageSet& images, const LoaderOptions& options)
    : Loader(images.size(), fetch_from(images), options) {}

Loader::Loader(std::int64_t examples, Fetch fetch, const LoaderOptions& options)
    : state_(std::make_unique<State>(examples, std::move(fetch), options)) {}

Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

std::int64_t Loader::batches_per_epoch() const { return state_->order.batches_per_epoch(); }

Named Loader::batch(std::int64_t number) {
  try {
    return state_->batch(number);
  } catch (...) {
    detail::count_failure();
    throw;
  }
}

std::vector<std::int64_t> Loader::indices(std::int64_t number) const { return state_->order.indices(number); }

}  // namespace lockstep
