#pragma once

#include <map>
#include <string>
#include <vector>

#include "lockstep/named.hpp"
#include "lockstep/variable.hpp"

namespace lockstep::io {

/// Gathers all that keeps stored values from fitting a model's variables.
class StateMatcher {
 public:
  explicit StateMatcher(const Variables& wanted);

  /// Pairs the value with the variable of that name. `origin` is how messages call it.
  void offer(const std::string& name, const Tensor& value, const std::string& origin);
  void add_extra(const std::string& origin);
  void add_misshapen(const std::string& name, const std::string& complaint);

  /// One value for each variable. Otherwise refuses, with every missing, extra and misshapen name.
  Named values() const;

 private:
  std::map<std::string, Type> unmatched_;
  Named values_;
  std::vector<std::string> extra_;
  std::vector<std::string> misshapen_;
};

/// Its parameters and moving statistics.
Variables weights_among(Variables variables);

}  // namespace lockstep::io
