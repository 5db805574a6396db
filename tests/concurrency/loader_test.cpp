#include "lockstep/io/loader.hpp"

#include <algorithm>
#include <future>
#include <numeric>

#include "support/scratch.hpp"

namespace lockstep {
namespace {

using ::testing::HasSubstr;
using Indices = std::vector<std::int64_t>;

Named fetch_indices(std::span<const std::int64_t> indices) {
  return {{"indices", from_values(indices, {std::ssize(indices)})}};
}

std::vector<double> epoch_of(Loader& loader, std::int64_t epoch) {
  std::vector<double> seen;
  for (std::int64_t batch = 0; batch < loader.batches_per_epoch(); ++batch) {
    const Named fetched = loader.batch(epoch * loader.batches_per_epoch() + batch);
    std::ranges::copy(fetched.at("indices").to_vector(), std::back_inserter(seen));
  }
  return seen;
}

TEST(Loader, EachEpochHoldsEveryExampleOnceInAnOrderOfItsOwn) {
  Loader in_order(23, fetch_indices, {.batch_size = 5, .shuffle = false, .keep_short_batch = true});
  std::vector<double> all(23);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_EQ(epoch_of(in_order, 1), all);

  Loader shuffled(23, fetch_indices, {.batch_size = 5, .seed = 1, .keep_short_batch = true});
  Loader other_seed(23, fetch_indices, {.batch_size = 5, .seed = 2, .keep_short_batch = true});
  EXPECT_THAT(epoch_of(shuffled, 0), testing::UnorderedElementsAreArray(all));
  EXPECT_NE(epoch_of(shuffled, 0), epoch_of(shuffled, 1));
  EXPECT_NE(epoch_of(shuffled, 0), epoch_of(other_seed, 0));
  EXPECT_EQ(Loader(23, fetch_indices, {.batch_size = 5}).batches_per_epoch(), 4);
}

TEST(Loader, ABatchDependsOnItsNumberAlone) {
  const ImageSet images = generated_images(10, 0);
  Loader ahead(images, {.batch_size = 3, .seed = 4});
  for (const std::int64_t number : Indices{0, 1, 2, 3, 40'000, 40'001, 2, 2, 0}) {
    const Named fresh = Loader(images, {.batch_size = 3, .seed = 4, .prefetch = 0}).batch(number);
    EXPECT_TRUE(same_bits(ahead.batch(number).at("images"), fresh.at("images"))) << number;
    EXPECT_TRUE(same_bits(images.labels(ahead.indices(number)), fresh.at("labels"))) << number;
  }
}

TEST(Loader, ReadsTheNextBatchBeforeItIsAskedFor) {
  std::promise<void> reached;
  const auto fetch = [&](std::span<const std::int64_t> indices) {
    if (indices[0] == 1) reached.set_value();
    return Named{};
  };
  Loader loader(9, fetch, {.batch_size = 1, .shuffle = false});
  loader.batch(0);
  EXPECT_EQ(reached.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
}

TEST(Loader, AFileThatGoesBadFailsItsOwnBatchOnly) {
  const Scratch scratch;
  for (const char* name : {"0.png", "1.png", "2.png"}) scratch.write(name, contents(fixture("grey/plain.png")));
  Loader loader(open_images(scratch.folder), {.batch_size = 1, .shuffle = false});
  scratch.write("1.png", "");
  EXPECT_TRUE(same_bits(loader.batch(0).at("images"), open_images(fixture("grey/plain.png")).images()));
  EXPECT_THAT(error_of([&] { loader.batch(1); }), HasSubstr("1.png: is empty"));
  EXPECT_THAT(error_of([&] { loader.batch(-1); }), HasSubstr("no batch -1"));
  EXPECT_TRUE(same_bits(loader.batch(2).at("images"), open_images(fixture("grey/plain.png")).images()));
  EXPECT_THAT(error_of([] { Loader(3, fetch_indices); }), HasSubstr("3 examples do not fill a batch of 32"));
}

}  // namespace
}  // namespace lockstep
