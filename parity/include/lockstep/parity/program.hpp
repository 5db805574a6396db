#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "lockstep/kernels.hpp"
#include "lockstep/model.hpp"
#include "lockstep/named.hpp"
#include "lockstep/parity/options.hpp"
#include "lockstep/step_options.hpp"

namespace lockstep::parity {

/// How the checker wants a program made.
struct Setup {
  Mode mode = Mode::eager;
  DType dtype = DType::f32;
  std::uint64_t seed = 0;
  Options options;
  Kernels kernels = Kernels::lockstep;
  MatmulPrecision matmul_precision = MatmulPrecision::f32;
};

/// A model, its optimizers and its steps. The checker makes one for each side, with `setup.dtype` as the default dtype,
/// and runs every `Step` that it calls in `setup.mode`.
class Program {
 public:
  explicit Program(const Setup& given) : setup(given), model({.seed = given.seed, .dtype = given.dtype}) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;

  /// One turn of the training loop, which may call several steps. The scalars that they return by name are the losses;
  /// a step that returns just one scalar has the loss "loss".
  virtual void train(const Named& batch) = 0;

  const Setup setup;
  Model model;
};

using ProgramFactory = std::function<std::unique_ptr<Program>(const Setup& setup)>;

/// The factory of a program that is constructed from a `Setup` and, after it, copies of `arguments`.
template <class Derived, class... Arguments>
ProgramFactory program(Arguments... arguments) {
  return [... kept = std::move(arguments)](const Setup& setup) -> std::unique_ptr<Program> {
    return std::make_unique<Derived>(setup, kept...);
  };
}

}  // namespace lockstep::parity
