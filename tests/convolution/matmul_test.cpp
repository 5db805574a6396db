#include "kernels/matmul.hpp"

#include <gtest/gtest.h>

#include "convolution/harness.hpp"

namespace lockstep::detail {
namespace {

struct MatmulCase {
  MatmulShape shape;
  Floats left, right;
  Doubles expected;

  std::int64_t count() const { return shape.batch * shape.rows * shape.columns; }
  testing::Message name() const {
    return testing::Message() << shape.batch << " x " << shape.rows << " x " << shape.depth << " x " << shape.columns
                              << ", transposes " << shape.transpose_left << shape.transpose_right;
  }
};

MatmulCase make_case(const MatmulShape& shape, std::mt19937& random) {
  const auto [batch, rows, depth, columns, transpose_left, transpose_right, precision] = shape;
  MatmulCase made{shape, normal_values(batch * rows * depth, random), normal_values(batch * depth * columns, random)};
  for (std::int64_t item = 0; item < batch; ++item) {
    for (std::int64_t i = 0; i < rows; ++i) {
      for (std::int64_t j = 0; j < columns; ++j) {
        double sum = 0;
        for (std::int64_t k = 0; k < depth; ++k) {
          sum += double{made.left[item * rows * depth + (transpose_left ? k * rows + i : i * depth + k)]} *
                 made.right[item * depth * columns + (transpose_right ? j * depth + k : k * columns + j)];
        }
        made.expected.push_back(sum);
      }
    }
  }
  return made;
}

const std::vector<MatmulCase>& matmul_cases() {
  static const std::vector<MatmulCase> all = [] {
    std::mt19937 random(1);
    std::vector<MatmulShape> shapes = {{1, 1, 1, 1},      {1, 32, 128, 128}, {1, 32, 28, 128},   {1, 8, 2049, 1},
                                       {1, 1, 700, 45},   {1, 301, 1, 33},   {9, 17, 33, 50},    {1, 131, 530, 77},
                                       {1, 5, 90, 1100},  {1, 20, 4500, 19}, {2, 270, 40, 130},  {1, 600, 70, 3},
                                       {1, 7, 1030, 144}, {1, 61, 400, 210}, {1, 65, 1024, 260}, {1, 65, 390, 1024}};
    const auto up_to = [&](unsigned most) { return static_cast<std::int64_t>(1 + random() % most); };
    for (int draw = 0; draw < 12; ++draw) shapes.push_back({up_to(3), up_to(40), up_to(70), up_to(100)});
    std::vector<MatmulCase> made;
    for (MatmulShape shape : shapes) {
      for (const int transposes : {0, 1, 2, 3}) {
        shape.transpose_left = transposes / 2 == 1;
        shape.transpose_right = transposes % 2 == 1;
        made.push_back(make_case(shape, random));
      }
    }
    return made;
  }();
  return all;
}

TEST(Matmul, TheReferenceEqualsPlainLoops) {
  for (const MatmulCase& test : matmul_cases()) {
    const Doubles product = run_f64(reference::matmul(test.shape), {test.left, test.right}, test.count());
    EXPECT_LT(worst_error(product, test.expected), 1e-13) << test.name();
  }
}

TEST(Matmul, IsWithinRoundingOfPlainLoops) {
  on_each_machine([] {
    for (const MatmulCase& test : matmul_cases()) {
      const Floats product = run(kernels::matmul(test.shape, Addend::none), {test.left, test.right}, test.count());
      EXPECT_LT(worst_error(widen(product), test.expected), 1e-5) << test.name();
    }
  });
}

TEST(Matmul, AnAddendGivesTheBitsOfASeparateAddition) {
  std::mt19937 random(2);
  on_each_machine([&] {
    for (std::size_t index = random() % 3; index < matmul_cases().size(); index += 3) {
      const MatmulCase& test = matmul_cases()[index];
      const Floats product = run(kernels::matmul(test.shape, Addend::none), {test.left, test.right}, test.count());
      for (const Addend kind : {Addend::row, Addend::matrix}) {
        const Floats addend = normal_values(kind == Addend::row ? test.shape.columns : test.count(), random);
        Floats expected = product;
        for (std::size_t at = 0; at < expected.size(); ++at) expected[at] += addend[at % addend.size()];
        const Kernel kernel = kernels::matmul(test.shape, kind);
        const std::vector<Floats> inputs = {test.left, test.right, addend};
        EXPECT_TRUE(same_bits(run(kernel, inputs, test.count()), expected)) << test.name();
        if (kind == Addend::row) continue;
        EXPECT_TRUE(same_bits(run(kernel, inputs, test.count(), true), expected)) << test.name() << ", in place";
      }
    }
  });
}

TEST(Matmul, TheKernelForReuseGivesTheSameBits) {
  std::mt19937 random(3);
  on_each_machine([&] {
    int offered = 0;
    for (const MatmulCase& test : matmul_cases()) {
      for (const Addend kind : {Addend::none, Addend::row, Addend::matrix}) {
        const Kernel kernel = kernels::matmul(test.shape, kind);
        if (!kernel.for_reuse) continue;
        ++offered;
        const std::vector<Floats> inputs = {
            test.left, test.right, normal_values(kind == Addend::row ? test.shape.columns : test.count(), random)};
        EXPECT_TRUE(same_bits(run(*kernel.for_reuse, inputs, test.count()), run(kernel, inputs, test.count())))
            << test.name();
      }
    }
    EXPECT_GT(offered, 0);
  });
}

}  // namespace
}  // namespace lockstep::detail
