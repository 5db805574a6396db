#include <numbers>

#include "install/project/snake.hpp"
#include "lockstep/parity.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using example::Snake;
using example::snake;

struct Forgetful : Snake {
  static constexpr std::string_view name = "forgetful";
  op::Traits traits() const { return {}; }
};
struct Flat : Snake {
  static constexpr std::string_view name = "flat";
  Tensors gradient(const op::Backward& backward) const { return {backward.gradient()}; }
};
struct Namesake : Snake {};
struct NamedAsOurs : Snake {
  static constexpr std::string_view name = "exp";
};

template <class Definition>
std::string failure_of() {
  return parity::check_op({"own", {{{3, 7}}}, [](const Tensors& x) { return apply_op(Definition{Snake{2}}, x); }})
      .failure;
}

TEST(OwnOp, RunsWithItsAttributesAndPassesTheTablesChecks) {
  constexpr double quarter = std::numbers::pi / 4;
  EXPECT_NEAR(snake(scalar(quarter), 1).item(), quarter + 0.5, 1e-6);
  EXPECT_NEAR(snake(scalar(quarter), 4).item(), quarter, 1e-6);
  EXPECT_THAT(error_of([] { snake(arange(2), 1); }), testing::ContainsRegex("^.snake. needs floats.*own_op_test.cpp"));
  EXPECT_EQ(failure_of<Snake>(), "");
}

TEST(OwnOp, WithAFaultOrATakenNameIsCaught) {
  snake(scalar(0), 1);
  EXPECT_THAT(failure_of<Flat>(), testing::HasSubstr("the gradient of order 1"));
  EXPECT_THAT(failure_of<Forgetful>(), testing::HasSubstr("reads a value that its op does not keep"));
  EXPECT_THAT(failure_of<Namesake>(), testing::HasSubstr("another struct has this name"));
  EXPECT_THAT(failure_of<NamedAsOurs>(), testing::HasSubstr("the library has an op of this name"));
}

}  // namespace
}  // namespace lockstep
