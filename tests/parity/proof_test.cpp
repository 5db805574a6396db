#include "diagnosis/proof.hpp"

#include <gmock/gmock.h>

#include <algorithm>

namespace lockstep::parity {
namespace {

using testing::ElementsAre;

/// Each hypothesis adds its number to the gap between the sides.
Proposal adding(const std::vector<int>& effects, int unexplained = 0) {
  const auto leaving = [=](const Subset& left_in) {
    int gap = unexplained;
    for (const std::size_t number : left_in) gap += effects[number];
    return together_if(gap == 0);
  };
  return {std::vector<Finding>(effects.size(), {Edited()}), {Evidence::replay, leaving, true}};
}

TEST(Proof, HarmlessHypothesesAndThoseThatCancelAreGone) {
  const Proof proof = prove(adding({0, 3, 5, -3}));
  EXPECT_THAT(proof.numbers, ElementsAre(2));
  EXPECT_EQ(proof.findings.at(0).support.evidence(), Evidence::replay);
  EXPECT_TRUE(proof.complete);
}

TEST(Proof, NothingIsConfirmedWhileTheSidesStayApartWithAllPatched) {
  const Proof proof = prove(adding({3, 5}, 1));
  EXPECT_THAT(proof.numbers, ElementsAre(0, 1));
  EXPECT_TRUE(std::ranges::none_of(proof.findings, &Finding::confirmed));
  EXPECT_FALSE(proof.complete);
}

TEST(Proof, NorIsOneWithoutAnExperimentOrALineOrAnErrorAboveItsBound) {
  EXPECT_TRUE(prove({Edited()}, measured(2, 1)).confirmed());
  EXPECT_FALSE(prove({Edited()}, measured(1, 2)).confirmed());
  EXPECT_FALSE(prove({Edited()}, {}).confirmed());
  EXPECT_FALSE(prove({.what = Edited(), .is_unlocated = true}, measured(2, 1)).confirmed());
}

}  // namespace
}  // namespace lockstep::parity
