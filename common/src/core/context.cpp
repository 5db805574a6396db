#include "lockstep/detail/context.hpp"

#include <mutex>
#include <set>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"
#include "lockstep/tensor.hpp"

namespace lockstep {

std::string to_string(const Line& line) { return detail::text(line.file, ':', line.number); }

DType default_dtype() { return detail::context().default_dtype; }

DefaultDType::DefaultDType(DType dtype) : previous_(default_dtype()) {
  if (!is_floating(dtype)) throw Error(detail::text("the default dtype must be f32 or f64, not ", dtype));
  detail::context().default_dtype = dtype;
}

DefaultDType::~DefaultDType() { detail::context().default_dtype = previous_; }

namespace detail {

std::string to_string(const Site& site) { return text(site.path, site.path.empty() ? "" : ", ", site.line); }

const std::string& intern(std::string_view text) {
  static std::mutex mutex;
  // Never destroyed, so that models with static lifetime may outlive everything else.
  static auto& texts = *new std::set<std::string, std::less<>>;
  const std::scoped_lock lock(mutex);
  return *texts.emplace(text).first;
}

Context& context() {
  // Every op asks many times, and the usual model costs a shared library a call for each.
  [[gnu::tls_model("initial-exec")]] thread_local constinit Context current;
  return current;
}

CalledFrom::CalledFrom(const Caller& caller)
    : context_(context()),
      previous_line_(context_.site.line),
      previous_function_(context_.site.function),
      outermost_(!context_.pinned) {
  if (outermost_) context_.site.line = caller.line;
  if (outermost_ || previous_function_.empty()) context_.site.function = caller.function;
  context_.pinned = true;
}

CalledFrom::~CalledFrom() {
  context_.site.line = previous_line_;
  context_.site.function = previous_function_;
  context_.pinned = !outermost_;
}

Error error_at(std::string_view op, std::string_view cause, const Site& site) {
  return Error(text('[', op, "] ", cause, " (", site, ')'));
}

void fail(std::string_view op, std::string_view cause, const Site& site) { throw error_at(op, cause, site); }

void fail_as_called(std::string_view op, std::string_view cause, const Site& site) {
  fail(site.function.empty() ? op : site.function, cause, site);
}

}  // namespace detail
}  // namespace lockstep
