#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/initializer.hpp"
#include "lockstep/variable.hpp"

namespace lockstep {

class Model;
class Module;

namespace detail {

struct ModuleState;

/// The line of what is often made in a member's initializer, such as a layer. There a plain `Line` is that of the
/// class's constructor. GCC gives an immediate constructor the member's own line; Clang does not.
struct DefiningLine : Line {
  struct Here {};

  consteval DefiningLine(Here /*here*/ = {}, const char* path = __builtin_FILE(), int line = __builtin_LINE()) {
    file = path;
    number = line;
  }
  DefiningLine(Line line) : Line(line) {}
  DefiningLine(std::source_location location) : Line(location) {}
};

/// A module's name together with the line that gave it.
struct LocatedName {
  LocatedName(const char* name, DefiningLine where = {}) : text(name), line(where) {}
  LocatedName(std::string name, DefiningLine where = {}) : text(std::move(name)), line(where) {}

  std::string text;
  Line line;
};

/// Tells the next `Module` constructed on this thread its place, so that its members can already call `add`.
class Placement {
 public:
  Placement(Module& owner, LocatedName given);
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;
  ~Placement();

  Module& parent;
  LocatedName name;
};

template <class Child, class... Arguments>
concept OnlyOptions = requires { typename Child::Options; } && sizeof...(Arguments) <= 1 &&
                      (std::is_same_v<std::remove_cvref_t<Arguments>, typename Child::Options> && ...);

}  // namespace detail

/// A parameter or statistic that a layer's first call will make.
struct ExpectedWeight {
  /// For an extent that depends on the input.
  static constexpr std::int64_t any = -1;

  std::string name;
  Shape shape;
  Role role = Role::parameter;
};

/// A named node in a model's tree, which owns variables and other modules. Made only by its parent's `add`.
class Module {
 public:
  Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module();

  /// Makes a child. Its name must be new here, not empty, and without "/".
  template <class Child>
  Child& add(detail::LocatedName name, typename Child::Options options = {}) {
    return construct<Child>(std::move(name), std::move(options));
  }
  template <class Child, class... Arguments>
    requires(!detail::OnlyOptions<Child, Arguments...>)
  Child& add(detail::LocatedName name, Arguments&&... arguments) {
    return construct<Child>(std::move(name), std::forward<Arguments>(arguments)...);
  }

  /// Such as "critic/conv"; empty for the model.
  const std::string& path() const;
  /// The line of the `add` that made it.
  Line line() const;
  Model& model() const;
  DType dtype() const;
  /// Null for the model.
  Module* parent() const;
  std::vector<Module*> children() const;

  /// Optimizers leave the parameters of a frozen module alone; nothing else changes. Both calls cover all modules
  /// below this one, and work inside a step too.
  void freeze(Line line = {});
  void thaw();
  bool frozen() const;
  /// Of the latest `freeze` that covered it, for reports.
  Line frozen_at() const;

  /// The variables made so far here and below, in the order of the tree.
  Variables variables() const;
  /// Those with `Role::parameter`.
  Variables parameters() const;
  /// The parameters that are not frozen.
  Variables trainable_parameters() const;

  /// This module's variable `name`, which the first call makes, with values that depend on the seed and its path
  /// alone. A later call for another type is an error, as is a path that another module's variable has.
  Variable variable(Role role, std::string_view name, const Type& type, const Initializer& initializer, Line line = {});
  /// As `variable`, in the model's dtype.
  Variable parameter(std::string_view name, const Shape& shape, const Initializer& initializer, Line line = {});
  Variable statistic(std::string_view name, const Shape& shape, const Initializer& initializer, Line line = {});
  /// The variable at `path` below this module, such as "conv/kernel". One that is not made yet is an error.
  Variable variable(std::string_view path) const;
  /// Its own weights, in the order in which it makes them. That lets them be loaded before its first call.
  virtual std::vector<ExpectedWeight> expected_weights() const { return {}; }

 private:
  friend class Model;
  friend class detail::Placement;
  struct Root {};
  explicit Module(Root root);

  template <class Child, class... Arguments>
  Child& construct(detail::LocatedName name, Arguments&&... arguments) {
    static_assert(std::is_base_of_v<Module, Child>, "add makes layers and other modules");
    const detail::Placement placement(*this, std::move(name));
    return static_cast<Child&>(adopt(std::make_unique<Child>(std::forward<Arguments>(arguments)...)));
  }
  Module& adopt(std::unique_ptr<Module> child);
  void set_frozen(bool frozen);

  std::unique_ptr<detail::ModuleState> state_;
};

}  // namespace lockstep
