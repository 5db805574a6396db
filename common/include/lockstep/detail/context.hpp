#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/error.hpp"
#include "lockstep/line.hpp"
#include "lockstep/shape.hpp"

namespace lockstep {
class Profile;
}

namespace lockstep::detail {

class Executor;
struct OpenRound;

/// Where an op comes from. The ops of a gradient rule have the site of the op that they differentiate.
struct Site {
  /// The innermost layer's path, or empty. Valid for the life of the process.
  std::string_view path;
  Line line;
  /// The library function that the user called there, such as "tile" for each of the ops that it runs. Empty for a
  /// built-in layer's own reads and writes. Valid for the life of the process.
  std::string_view function;
};

/// Such as "critic/conv, gan.cpp:41".
std::string to_string(const Site& site);

/// A copy that lives as long as the process; equal texts share one.
const std::string& intern(std::string_view text);

/// All that an op call depends on besides its arguments. One per thread.
struct Context {
  /// Null outside a step, where ops are computed at once and nothing is recorded.
  Executor* executor = nullptr;
  /// Tells this run of a step's host code from all others; 0 outside a step.
  std::uint64_t step = 0;
  /// The innermost run of a body of a loop or branch, or null.
  const OpenRound* round = nullptr;
  Site site;
  /// Whether `site.line` is the user's line for everything that the current library call does.
  bool pinned = false;
  /// Whether the tape records. Off in a sweep whose results will not be differentiated.
  bool recording = true;
  DType default_dtype = DType::f32;
  Profile* profile = nullptr;
};

Context& context();

/// Gives a variable another value until the end of the scope.
template <class Value>
class Override {
 public:
  Override(Value& place, std::type_identity_t<Value> value)
      : place_(place), previous_(std::exchange(place, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { place_ = std::move(previous_); }

 private:
  Value& place_;
  Value previous_;
};

/// The user's line, and the library function that it called: by default the one that converts its `Line` to this.
struct Caller {
  Caller(Line where, std::string_view name = __builtin_FUNCTION()) : line(where), function(name) {}

  Line line;
  std::string_view function;
};

/// Opens a library function that runs several ops: all are reported as the caller's. The outermost one wins.
class CalledFrom {
 public:
  explicit CalledFrom(const Caller& caller);
  CalledFrom(const CalledFrom&) = delete;
  CalledFrom& operator=(const CalledFrom&) = delete;
  ~CalledFrom();

 private:
  Context& context_;
  Line previous_line_;
  std::string_view previous_function_;
  bool outermost_;
};

/// While it lives, ops are computed at once and belong to no step, even if a step is running further out.
class OutsideStep {
 public:
  OutsideStep() : executor_(context().executor, nullptr), step_(context().step, 0), round_(context().round, nullptr) {}

 private:
  Override<Executor*> executor_;
  Override<std::uint64_t> step_;
  Override<const OpenRound*> round_;
};

/// It reads "[op] cause (layer, file:line)".
Error error_at(std::string_view op, std::string_view cause, const Site& site = context().site);
/// Throws that.
[[noreturn]] void fail(std::string_view op, std::string_view cause, const Site& site = context().site);
/// The same, but names the function that the user called, if the op is only a part of it.
[[noreturn]] void fail_as_called(std::string_view op, std::string_view cause, const Site& site = context().site);

}  // namespace lockstep::detail
