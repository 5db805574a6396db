#include "lockstep/parity/scripts.hpp"

#include "check/reruns.hpp"
#include "check/script_sides.hpp"
#include "lockstep/detail/text.hpp"
#include "report/build.hpp"
#include "report/edits.hpp"
#include "report/secrets.hpp"
#include "sides/script/process.hpp"

namespace lockstep::parity {
namespace {

namespace fs = std::filesystem;
using detail::text;
using script::Version;

void make_folder(const char* purpose, const fs::path& path) {
  std::error_code error;
  if (!exists(path, error)) create_directories(path, error);
  if (error) throw Error(text("cannot make the folder ", path.string(), ' ', purpose, ": ", error.message()));
}

void prepare_keeping(const fs::path& folder) {
  for (const Which side : both_sides) {
    const fs::path kept = folder / text(side);
    make_folder("to keep files in", kept);
    if (!is_directory(kept) || !is_empty(kept))
      throw Error(text(kept.string(), " is not an empty folder, and a check overwrites nothing"));
  }
}

bool are_same(const Both<Version>& versions) {
  return script::words_of(versions.left.command.text()) == script::words_of(versions.right.command.text()) &&
         versions.left.folder() == versions.right.folder() && versions.left.files == versions.right.files;
}

class ScriptCheck {
 public:
  ScriptCheck(Both<Version> versions, bool is_alone, const ScriptOptions& options)
      : versions_(std::move(versions)),
        is_alone_(is_alone),
        options_(options),
        conditions_{options, !is_alone && are_same(versions_) ? options.seed : options.seed.value_or(0), [this] {
                      return !options_.progress || options_.progress(sides_ ? sides_->updates() : 0, options_.steps);
                    }} {}

  Report run() {
    CheckResult result = judge();
    const bool can_rerun = !is_alone_ && options_.reruns > 0 && !result.report.interrupted;
    if (can_rerun && result.report.first) rerun(result);
    for (const Which side : both_sides) {
      for (const auto& [path, bytes] : versions_[side].files) {
        if (bytes && read_[side].contains(path))
          (side == Which::left ? result.report.left : result.report.right).files[script::shown_name(path)] = *bytes;
      }
    }
    return build_report(std::move(result));
  }

 private:
  CheckResult judge() {
    script::ScriptRun left(versions_.left, Which::left, conditions_);
    script::ScriptRun right(versions_.right, Which::right, conditions_, is_alone_);
    left.share_start_with(right);
    const Both<script::ScriptRun*> runs{&left, &right};
    const auto finish = [&] {
      sides_.reset();
      for (const Which side : both_sides) {
        runs[side]->stop();
        read_[side] = runs[side]->view().files_read();
        note_secrets_in(read_[side]);
        if (!options_.keep.empty()) runs[side]->view().keep_in(options_.keep / text(side));
      }
    };
    CheckResult result;
    try {
      sides_.emplace(left.script(), right.script(), script::ScriptSides::Plan{options_.steps, options_.ignore});
      result = check_sides(*sides_, {.one_program = is_alone_, .ignore = options_.ignore, .require = options_.require});
      result.report.threads = left.script().step().threads;
      agreed_ = sides_->agreed();
    } catch (...) {
      finish();
      throw;
    }
    finish();
    return result;
  }

  void rerun(CheckResult& result) {
    // The arguments with which one side resumes are no fault.
    const script::Edits edits({&versions_.left, &versions_.right}, read_, options_.skip_left == options_.skip_right);
    if (edits.size() == 0) return;
    const auto say = [&](const std::string& line) {
      if (options_.status) options_.status(without_noted_secrets(line));
    };
    say(status_before_reruns(result.report, edits.size()));
    script::Reruns(versions_.left, edits, conditions_, [&](std::int64_t rerun, std::size_t candidates) {
      say(status_of_rerun(rerun, options_.reruns, candidates));
    }).explain(result, agreed_ + 1);
  }

  Both<Version> versions_;
  bool is_alone_;
  const ScriptOptions& options_;
  script::Conditions conditions_;
  std::optional<script::ScriptSides> sides_;
  Both<script::Paths> read_;
  std::int64_t agreed_ = 0;
};

}  // namespace

Report check_scripts(const std::string& left, const std::string& right, const ScriptOptions& options) {
  if (options.steps < 1) throw Error(text("the number of steps must be at least 1, not ", options.steps));
  for (const std::string& command : {left, right}) note_secrets(command, Syntax::words);
  const bool is_alone =
      right.empty() && options.left_folder == options.right_folder && options.left_revision == options.right_revision;
  try {
    Both<Version> versions{script::make_version(left, options.python, options.left_folder, options.left_revision),
                           script::make_version(right.empty() ? left : right, options.python, options.right_folder,
                                                options.right_revision)};
    for (const fs::path& path : options.writable) make_folder("to write in", path);
    if (!options.keep.empty()) prepare_keeping(options.keep);
    return without_secrets(ScriptCheck(std::move(versions), is_alone, options).run());
  } catch (const script::Interrupted&) {
    throw Error("interrupted before there was a verdict");
  } catch (const script::Json::exception& error) {
    throw Error(text("the adapter's message is not of this release: ", error.what()));
  } catch (const Error& error) {
    throw Error(without_secrets(error.what(), Syntax::words));
  }
}

}  // namespace lockstep::parity
