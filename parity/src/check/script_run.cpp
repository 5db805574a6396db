#include "check/script_run.hpp"

#include "compare/tolerance.hpp"
#include "lockstep/detail/text.hpp"
#include "sides/script/process.hpp"

namespace lockstep::parity::script {
namespace {

/// The share by which a nudged run's floats are moved: more than any format's rounding, so that it shows.
constexpr double nudge = 0x1p-6;
constexpr WatchLimits default_watch{200, 60};

}  // namespace

WatchLimits watch_limits(const ScriptOptions& options) {
  return options.watch || options.steps ? WatchLimits{options.watch.value_or(0)} : default_watch;
}

void make_folder(const char* purpose, const std::filesystem::path& path) {
  std::error_code error;
  if (!exists(path, error)) create_directories(path, error);
  if (error) throw Error(detail::text("cannot make the folder ", path.string(), ' ', purpose, ": ", error.message()));
}

void prepare_options(const ScriptOptions& options) {
  if (options.steps.value_or(1) < 1)
    throw Error(detail::text("the number of steps must be at least 1, not ", *options.steps));
  if (options.watch.value_or(0) < 0)
    throw Error(detail::text("the number of steps to watch must be at least 0, not ", *options.watch));
  for (const std::filesystem::path& path : options.writable) make_folder("to write in", path);
}

ScriptRun::ScriptRun(Version version, Which side, const Conditions& conditions, Variation variation)
    : version_(std::move(version)),
      conditions_(conditions),
      skip_(side == Which::left ? conditions.options.skip_left : conditions.options.skip_right),
      side_(side),
      variation_(std::move(variation)) {}

void ScriptRun::share_start_with(ScriptRun& other) {
  if (skip_ == 0 && other.skip_ == 0) return;
  heir_ = other.view_;
  other.heir_ = view_;
}

Script& ScriptRun::script() {
  if (!script_)
    script_.emplace(ScriptSetup{version_.name, skip_, !variation_.is_eager_self, variation_.is_eager_self,
                                variation_.chance.has_value(), std::bind_front(&ScriptRun::start, this)});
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

void ScriptRun::make_room(const ModelSize& size) const {
  const Room needed = room_needed(size);
  // The left comes first, and speaks for both.
  const double sides = side_ == Which::left ? 2 : 1;
  if (side_ == Which::left) conditions_.announce({sides * needed.disk, needed.memory});
  const Room left = room_left(workspace_.folder());
  const auto gigabytes = [](double bytes) { return std::round(bytes / 1e8) / 10; };
  if (sides * needed.disk > left.disk) {
    throw Error(detail::text("the check needs ", gigabytes(sides * needed.disk), " GB in ",
                             workspace_.outermost().parent_path().string(), ", which has ", gigabytes(left.disk),
                             " GB free: set TMPDIR to a larger disk"));
  }
  if (needed.memory > left.memory) {
    throw Error(detail::text("the check needs ", gigabytes(needed.memory), " GB more memory to replay ", version_.name,
                             " in f64, and ", gigabytes(left.memory), " GB are free"));
  }
}

Json ScriptRun::adapter_settings() const {
  const std::int64_t traced = conditions_.traced_calls ? (*conditions_.traced_calls)[side_] : conditions_.steps();
  const WatchLimits& watch = conditions_.watch;
  const Json outputs{{"first", conditions_.first_traced_call[side_]},
                     {"traced", traced},
                     {"watched", watch.steps == ScriptOptions::watch_all
                                     ? Json()
                                     : Json(std::max<std::int64_t>(watch.steps + conditions_.steps() - traced, 0))},
                     {"seconds", watch.seconds ? Json(*watch.seconds / 2) : Json()},
                     {"only_predicts", conditions_.traced_calls.has_value()}};
  Json settings{{"audit", {{"plain_ulps", Tolerance::audit_ulps}, {"flipping", Tolerance::flipping}}},
                {"root", std::filesystem::current_path().string()},
                {"pool", workspace_.pool().string()},
                {"replay_on", conditions_.options.replay_on},
                {"scrambles", variation_.scrambles},
                {"outputs", outputs}};
  if (const std::optional<Chance>& chance = variation_.chance) {
    settings["repeats"] = {{"free", Json::array()},
                           {"reverses_listings", chance->reverses_listings},
                           {"follows_lines", chance->follows_lines},
                           {"pinned", to_string(chance->pinned)}};
    for (const Unseeded::Source source : chance->free)
      settings["repeats"]["free"].push_back(chance_names.at(static_cast<std::size_t>(source)));
  }
  return settings;
}

std::unique_ptr<Channel> ScriptRun::start(bool nudged) {
  if (nudged && version_.capture) return version_.capture->play_nudged();
  Launch launch{.name = version_.name,
                .command = version_.command.text(),
                .folder = workspace_.folder() / (nudged ? "nudged" : "run"),
                .seed = conditions_.options.seed.value_or(0),
                .seeds_hashes = !variation_.chance || !variation_.chance->free.contains(Unseeded::Source::hash),
                .skip = skip_,
                .compile = !variation_.is_eager_self,
                .differences = variation_.is_eager_self,
                .is_captured = variation_.is_captured,
                .adapter = adapter_settings(),
                .timeout_seconds = conditions_.options.timeout_seconds,
                .carry_on = conditions_.carry_on,
                .on_size = std::bind_front(&ScriptRun::make_room, this),
                .working_folder = version_.command.folder,
                .view = nudged ? make_view() : view_,
                .heir = nudged ? nullptr : heir_};
  if (nudged) launch.adapter["nudge"] = nudge;
  if (nudged && heir_ != nullptr && skip_ == 0) launch.view->inherit(*heir_);
  auto process = std::make_unique<Process>(std::move(launch));
  if (version_.capture) return version_.capture->play(workspace_.folder() / "captured", std::move(process));
  return process;
}

}  // namespace lockstep::parity::script
