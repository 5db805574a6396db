#include <gtest/gtest.h>

#include "compare/novelty.hpp"
#include "pairing/rows.hpp"
#include "sides/script/room.hpp"

namespace lockstep::parity::script {
namespace {

/// The steps from the sixth to the twentieth that are new, where each side's digest is a function of the step.
std::vector<int> new_steps(const std::function<Digest(int)>& left, const std::function<Digest(int)>& right) {
  Novelty novelty;
  std::vector<int> found;
  for (int step = 1; step <= 20; ++step) {
    const Both<Digest> digests{left(step), right(step)};
    if (novelty.is_new({&digests.left, &digests.right}, step <= 5)) found.push_back(step);
  }
  return found;
}

Digest plain(int step) { return {.tokens = {{0, 7}, {1, 100 + step}}, .losses = {1.0 / step}}; }

/// With other bits from the start, and a number of its own that changes at each step.
Digest rewritten(int step) { return {.tokens = {{0, 7}, {1, 200 + step}, {2, 9}}, .losses = {1.0 / step + 1e-7}}; }

TEST(Novelty, NeitherEqualRunsNorARewritingDoAnythingNew) {
  EXPECT_TRUE(new_steps(plain, plain).empty());
  EXPECT_TRUE(new_steps(plain, rewritten).empty());
}

TEST(Novelty, EachKindOfChangeIsToldOnceAtItsStep) {
  const auto from_twelve = [](const std::function<Digest(int)>& base, const std::function<void(Digest&)>& change) {
    return new_steps(plain, [&](int step) {
      Digest digest = base(step);
      if (step >= 12) change(digest);
      return digest;
    });
  };
  const std::vector twelve{12};
  EXPECT_EQ(from_twelve(plain, [](Digest& digest) { digest.bits = 1; }), twelve);
  EXPECT_EQ(from_twelve(rewritten, [](Digest& digest) { digest.tokens[0] = 8; }), twelve);
  EXPECT_EQ(from_twelve(rewritten, [](Digest& digest) { digest.tokens[2] = 8; }), twelve);
  EXPECT_EQ(from_twelve(rewritten, [](Digest& digest) { digest.tokens.erase(2); }), twelve);
  EXPECT_EQ(from_twelve(rewritten, [](Digest& digest) { digest.losses[0] += 0.01; }), twelve);
}

TEST(RowIndex, FindsTheNearestRowOfItsWidthWithinTheGap) {
  RowIndex index;
  index.add(row_of(1), 1, {0, 0});
  index.add(row_of(1.01), 1, {0, 1});
  index.add(row_of(1.01), 1, {1, 0});
  EXPECT_EQ(index.find(row_of(1.002), 1, 0.1), (RowIndex::Place{0, 0}));
  EXPECT_EQ(index.find(row_of(1.01), 1, 1e-6, RowIndex::Place{1, 0}), (RowIndex::Place{1, 0}));
  EXPECT_FALSE(index.find(row_of(1.005), 1, 1e-3));
  EXPECT_FALSE(index.find(row_of(1), 2, 0.1));
}

TEST(Room, AFrozenWeightTakesOnlyItsOwnSizeOfTheDisk) {
  EXPECT_EQ(room_needed({.weights = 1'000'000'000, .bytes = 2'000'000'000}).disk, 2e9);
  EXPECT_LT(room_needed({.weights = 1'000'000'000, .bytes = 2'000'000'000}).memory, 2e9);
}

}  // namespace
}  // namespace lockstep::parity::script
