#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "lockstep/module.hpp"
#include "lockstep/named.hpp"

namespace lockstep {

struct ModelOptions {
  std::uint64_t seed = 0;
  DType dtype = default_dtype();
};

/// The root of a tree of modules. It owns the seed, the dtype and the names, and must outlive the steps and optimizers
/// that use it. Threads may share it while none of them writes a variable that another uses.
class Model : public Module {
 public:
  explicit Model(const ModelOptions& options = {});

  std::uint64_t seed() const { return options_.seed; }

  /// The value of every variable made so far, by `Variable::name`.
  Named state() const;
  /// Assigns values by `Variable::name`, converting floats to the variable's dtype. A value for a variable that is not
  /// made yet waits, and then takes the place of its initializer. If one does not fit, nothing changes.
  void set_state(const Named& values);
  /// The values of `set_state` that still wait for their variable.
  Named waiting_state() const;
  /// Drops them, so that their variables will start from their initializers.
  void clear_waiting_state() { waiting_.clear(); }

 private:
  friend class Module;

  ModelOptions options_;
  std::map<std::string, Tensor> waiting_;
};

}  // namespace lockstep
