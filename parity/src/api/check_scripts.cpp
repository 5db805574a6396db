#include "lockstep/parity/scripts.hpp"

#include "check/driver.hpp"
#include "lockstep/detail/text.hpp"
#include "report/build.hpp"
#include "report/secrets.hpp"
#include "sides/script/script_run.hpp"
#include "sides/script/workspace.hpp"

namespace lockstep::parity {
namespace {

using detail::text;

std::string shell_word(std::string_view word) {
  std::string result = "'";
  for (const char letter : word) result += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return result + '\'';
}

bool has_extension(std::string name, std::string_view extension) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name.ends_with(extension);
}

std::string command_for(const std::string& side, const std::string& python) {
  std::error_code error;
  const bool is_file = std::filesystem::is_regular_file(side, error);
  if (has_extension(side, ".py") && is_file) return text("exec ", shell_word(python), ' ', shell_word(side));
  if (has_extension(side, ".ipynb"))
    throw Error(text(side, " is a notebook: make a script of it with jupyter nbconvert --to script"));
  if (has_extension(side, ".py") && side.find(' ') == std::string::npos) throw Error(text("there is no file ", side));
  // A script with its arguments.
  const std::string first = side.substr(0, side.find(' '));
  return has_extension(first, ".py") && std::filesystem::is_regular_file(first, error)
             ? text("exec ", shell_word(python), ' ', side)
             : side;
}

/// The left's and the right's.
using Views = std::map<std::string, std::shared_ptr<script::View>>;

void make_folder(const char* purpose, const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) std::filesystem::create_directories(path, error);
  if (error) throw Error(text("cannot make the folder ", path.string(), ' ', purpose, ": ", error.message()));
}

void prepare_keeping(const std::filesystem::path& folder) {
  for (const char* side : {"left", "right"}) {
    const std::filesystem::path kept = folder / side;
    make_folder("to keep files in", kept);
    if (!is_directory(kept) || !is_empty(kept))
      throw Error(text(kept.string(), " is not an empty folder, and a check overwrites nothing"));
  }
}

Report check_in(const script::Workspace& workspace, const Views& views, const std::string& left,
                const std::string& right, const ScriptOptions& options) {
  const bool alone = right.empty();
  const bool skips = options.skip_left > 0 || options.skip_right > 0;
  std::optional<script::ScriptPair> pair;
  const auto carry_on = [&] { return !options.progress || options.progress(pair->updates(), options.steps); };
  const auto launch = [&](const std::string& side, const char* folder, std::int64_t skip) {
    return script::Launch{.name = side,
                          .command = command_for(side, options.python),
                          .folder = workspace.folder() / folder,
                          .seed = options.seed,
                          .skip = skip,
                          .timeout_seconds = options.timeout_seconds,
                          .carry_on = carry_on,
                          .view = views.at(folder),
                          .heir = skips ? views.at(folder == std::string_view("left") ? "right" : "left") : nullptr};
  };
  script::Launch second = launch(alone ? left : right, "right", options.skip_right);
  second.compile = !alone;
  second.differences = alone;
  pair.emplace(launch(left, "left", options.skip_left), second, options.steps,
               [&](const Source& line) { return matches(options.ignore, {Group::other, to_string(line)}); });
  script::ScriptRun on_left(*pair, Which::left);
  script::ScriptRun on_right(*pair, Which::right);
  try {
    // The pair knows when its optimizers have come far enough.
    CheckResult result =
        check_runs(on_left, on_right,
                   {.one_program = alone, .steps = INT64_MAX, .ignore = options.ignore, .require = options.require});
    result.report.interrupted = pair->interrupted();
    result.report.threads = (*pair)[Which::left].threads();
    return build_report(std::move(result));
  } catch (const script::Interrupted&) {
    throw Error("interrupted before there was a verdict");
  } catch (const script::Json::exception& error) {
    throw Error(text("the adapter's message is not of this release: ", error.what()));
  }
}

}  // namespace

Report check_scripts(const std::string& left, const std::string& right, const ScriptOptions& options) {
  if (options.steps < 1) throw Error(text("the number of steps must be at least 1, not ", options.steps));
  for (const std::filesystem::path& path : options.writable) make_folder("to write in", path);
  if (!options.keep.empty()) prepare_keeping(options.keep);
  const script::Workspace workspace;
  Views views;
  for (const char* side : {"left", "right"})
    views[side] = std::make_shared<script::View>(workspace.folder(), options.writable);
  const auto finish = [&] {
    for (const std::string& command : {left, right}) note_secrets(command, Syntax::words);
    for (const auto& [side, view] : views) {
      note_secrets_in(view->files_read());
      if (!options.keep.empty()) view->keep_in(options.keep / side);
    }
  };
  Report report;
  try {
    report = check_in(workspace, views, left, right, options);
  } catch (const Error& error) {
    finish();
    throw Error(without_secrets(error.what(), Syntax::words));
  }
  finish();
  return without_secrets(std::move(report));
}

}  // namespace lockstep::parity
