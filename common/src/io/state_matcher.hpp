#pragma once

#include <map>
#include <string>
#include <vector>

#include "lockstep/model.hpp"

namespace lockstep::io {

/// A variable that is to be loaded. It need not be made yet, and then its shape may have open extents.
struct Wanted {
  Module* owner;
  Role role;
  std::string path;
  Type type;
  bool made = true;

  std::string name() const;
  std::string_view name_in_owner() const;
};

std::vector<Wanted> wanted_variables(const Variables& variables);
/// The parameters and moving statistics here and below, with those that layers expect to make.
std::vector<Wanted> wanted_weights(Module& module);

/// Gathers all that keeps stored values from fitting a model's variables.
class StateMatcher {
 public:
  explicit StateMatcher(std::vector<Wanted> wanted);

  /// Pairs the value with the variable of that name. `origin` is how messages call it. A second value for one variable
  /// must have the same bits.
  void offer(const std::string& name, const Tensor& value, const std::string& origin);
  void add_extra(const std::string& origin);
  void add_misshapen(const std::string& name, const std::string& complaint);

  /// Refuses unless each variable has its value, with every missing, extra and misshapen name. `describe` words the
  /// missing ones, and `for_extra` is advice for a file whose only fault is to have too much.
  void check(const std::function<std::string(const Wanted&)>& describe = &Wanted::name,
             std::string_view for_extra =
                 "variables are made on first use, so call Step::build on every step before loading") const;
  bool empty() const { return wanted_.empty(); }
  /// After `check`. Makes the variables that are not made yet.
  void assign(Model& model) const;

 private:
  struct Match {
    std::size_t position;
    bool settled = false;
    Tensor value;
    std::string origin;
  };

  std::vector<Wanted> wanted_;
  std::map<std::string, Match> matches_;
  std::vector<std::string> extra_;
  std::vector<std::string> misshapen_;
};

}  // namespace lockstep::io
