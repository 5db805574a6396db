#include "properties/property.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "support/machines.hpp"

namespace lockstep {
namespace {

using detail::text;

std::int64_t setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? 1 : std::stoll(value);
}

/// The results, and then the gradients of each order of a sum of those before, with random weights.
Tensors evaluate(const Case& test, DType dtype, Mode mode) {
  Tensors inputs;
  for (const Tensor& input : test.inputs) inputs.push_back(is_floating(input.dtype()) ? cast(input, dtype) : input);
  const auto with_gradients = [&](const Tensors& x) {
    Tensors floats;
    std::ranges::copy_if(x, std::back_inserter(floats), [](const Tensor& one) { return is_floating(one.dtype()); });
    Tensors latest = test.function(x);
    Tensors all = latest;
    Sampler weights(7);
    for (int order = 1; order <= test.order; ++order) {
      Tensor total = scalar(0, dtype);
      for (const Tensor& result : latest) {
        if (is_floating(result.dtype())) total += sum(result * cast(weights.normal(result.shape()), dtype));
      }
      latest = grad(total, floats, Unreached::zeros);
      all.insert(all.end(), latest.begin(), latest.end());
    }
    return all;
  };
  const DefaultDType floats(dtype);
  return Step(with_gradients, {.mode = mode})(inputs);
}

void expect_close(const Tensors& results, const Tensors& exact, double tolerance) {
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (exact[index].count() == 0) continue;
    const Tensor right = cast(exact[index], DType::f64);
    const double error = max(abs(cast(results[index], DType::f64) - right)).item();
    const double largest = max(abs(right)).item();
    EXPECT_LE(error, tolerance * std::max(largest, 1.0))
        << "result " << index << ", whose largest value is " << largest;
  }
}

void check_batch(const std::vector<Case>& cases, const std::vector<std::string>& names, Kernels kernels) {
  std::vector<Tensors> first(cases.size());
  std::vector<Machine> all = machines();
  if (kernels != Kernels::lockstep) all = {{all[0].target, 2, Mode::eager}, {all[0].target, 2, Mode::graph}};
  for (const Machine& machine : all) {
    on_machine(machine, [&] {
      const UseKernels chosen(kernels);
      for (std::size_t index = 0; index < cases.size(); ++index) {
        SCOPED_TRACE(names[index]);
        const Tensors results = evaluate(cases[index], DType::f32, machine.mode);
        if (first[index].empty()) {
          expect_close(results, evaluate(cases[index], DType::f64, Mode::eager), cases[index].tolerance);
          first[index] = results;
        }
        for (std::size_t result = 0; result < results.size(); ++result) {
          EXPECT_TRUE(same_bits(results[result], first[index][result])) << "result " << result;
        }
      }
    });
  }
}

}  // namespace

std::int64_t Choices::between(std::int64_t least, std::int64_t most) {
  const std::int64_t value = least + static_cast<std::int64_t>(random_() % (most - least + 1));
  notes_ += text(' ', value);
  return value;
}

double Choices::real(double least, double most) {
  return least + (most - least) * static_cast<double>(between(0, 1000)) / 1000;
}

std::int64_t Choices::size(std::int64_t most) {
  return std::llround(std::pow(std::max(static_cast<double>(most), 1.0), real(0, 1)));
}

Shape Choices::shape(std::int64_t rank, std::int64_t most) {
  std::vector<std::int64_t> extents;
  for (; rank > 0; --rank) most /= extents.emplace_back(size(most));
  std::shuffle(extents.begin(), extents.end(), random_);
  return Shape(extents);
}

Tensor Choices::normal(const Shape& shape, double deviation) {
  notes_ += text(' ', shape);
  return sampler_.normal(shape) * deviation;
}

Tensor Choices::uniform(const Shape& shape, double least, double most) {
  notes_ += text(' ', shape);
  return least + (most - least) * sampler_.uniform(shape);
}

Tensor Choices::indices(const Shape& shape, std::int64_t count) {
  return minimum(cast(uniform(shape, 0, static_cast<double>(count)), DType::i64), count - 1);
}

Family with_bf16(Family family) {
  return [family = std::move(family)](Choices& choices) {
    Case made = family(choices);
    made.function = [plain = made.function](const Tensors& inputs) {
      const UseMatmulPrecision precision(MatmulPrecision::bf16);
      return plain(inputs);
    };
    made.tolerance = 0.05;
    return made;
  };
}

void expect_right(int count, const Family& family, Kernels kernels) {
  constexpr std::int64_t batch = 50;
  const std::int64_t total = count * setting("LOCKSTEP_TEST_SCALE");
  for (std::int64_t begin = 0; begin < total; begin += batch) {
    std::vector<Case> cases;
    std::vector<std::string> names;
    for (std::int64_t index = begin; index < std::min(begin + batch, total); ++index) {
      Choices choices((setting("LOCKSTEP_TEST_SEED") << 32) + index);
      cases.push_back(family(choices));
      names.push_back(text("case ", index, ", from the choices", choices.notes()));
    }
    check_batch(cases, names, kernels);
  }
}

}  // namespace lockstep
