#include "check/script_run.hpp"

#include "compare/tolerance.hpp"
#include "sides/script/process.hpp"

namespace lockstep::parity::script {
namespace {

/// The share by which a nudged run's floats are moved: more than any format's rounding, so that it shows.
constexpr double nudge = 0x1p-6;

}  // namespace

ScriptRun::ScriptRun(Version version, Which side, const Conditions& conditions, bool is_eager_self)
    : version_(std::move(version)),
      conditions_(conditions),
      skip_(side == Which::left ? conditions.options.skip_left : conditions.options.skip_right),
      is_eager_self_(is_eager_self) {}

void ScriptRun::share_start_with(ScriptRun& other) {
  if (skip_ == 0 && other.skip_ == 0) return;
  heir_ = other.view_;
  other.heir_ = view_;
}

Script& ScriptRun::script() {
  if (!script_)
    script_.emplace(
        ScriptSetup{version_.name, skip_, !is_eager_self_, is_eager_self_, std::bind_front(&ScriptRun::start, this)});
  return *script_;
}

std::shared_ptr<View> ScriptRun::make_view() const {
  auto view = std::make_shared<View>(workspace_, conditions_.options.writable);
  for (const auto& [path, bytes] : version_.files) {
    if (!bytes) view->remove(path);
  }
  for (const auto& [path, bytes] : version_.files) {
    if (bytes) view->put(path, *bytes);
  }
  return view;
}

std::unique_ptr<Channel> ScriptRun::start(bool nudged) {
  Launch launch{.name = version_.name,
                .command = version_.command.text(),
                .folder = workspace_.folder() / (nudged ? "nudged" : "run"),
                .seed = conditions_.seed,
                .skip = skip_,
                .compile = !is_eager_self_,
                .differences = is_eager_self_,
                .adapter = {{"audit", {{"plain_ulps", Tolerance::audit_ulps}, {"flipping", Tolerance::flipping}}},
                            {"root", std::filesystem::current_path().string()}},
                .timeout_seconds = conditions_.options.timeout_seconds,
                .carry_on = conditions_.carry_on,
                .working_folder = version_.command.folder,
                .view = nudged ? make_view() : view_,
                .heir = nudged ? nullptr : heir_};
  if (nudged) launch.adapter["nudge"] = nudge;
  if (nudged && heir_ != nullptr && skip_ == 0) launch.view->inherit(*heir_);
  return std::make_unique<Process>(std::move(launch));
}

}  // namespace lockstep::parity::script
