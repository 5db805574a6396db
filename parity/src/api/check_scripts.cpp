#include "lockstep/parity/scripts.hpp"

#include "check/repeats.hpp"
#include "check/reruns.hpp"
#include "check/script_sides.hpp"
#include "check/second_look.hpp"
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

void prepare_keeping(const fs::path& folder) {
  for (const Which side : both_sides) {
    const fs::path kept = folder / text(side);
    script::make_folder("to keep files in", kept);
    if (!is_directory(kept) || !is_empty(kept))
      throw Error(text(kept.string(), " is not an empty folder, and a check overwrites nothing"));
  }
}

bool are_same(const Both<Version>& versions) {
  return script::words_of(versions.left.command.text()) == script::words_of(versions.right.command.text()) &&
         versions.left.folder() == versions.right.folder() && versions.left.files == versions.right.files;
}

/// Below this a check says nothing of what it needs.
constexpr double notable_bytes = 1e9;
constexpr std::int64_t most_traced_nodes = 15'000;

class ScriptCheck {
 public:
  ScriptCheck(Both<Version> versions, bool is_alone, const ScriptOptions& options)
      : versions_(std::move(versions)),
        is_alone_(is_alone),
        repeats_(!is_alone && !has_capture() && are_same(versions_) && options.skip_left == options.skip_right),
        options_(options) {
    conditions_.watch = script::watch_limits(options);
    take_steps_from_captures();
    setup_.plan = {.steps = conditions_.steps(), .ignore = options.ignore, .watch = conditions_.watch};
    setup_.variations.right.is_eager_self = is_alone;
    using Chancy = Unseeded::Source;
    const std::set<Chancy> all{Chancy::python, Chancy::numpy, Chancy::entropy, Chancy::framework, Chancy::hash};
    for (const Which side : both_sides) {
      if (repeats_) setup_.variations[side].chance = script::Chance{options.seed ? std::set<Chancy>() : all};
    }
  }

  Report run() {
    CheckResult result = judge_all();
    try {
      if (options_.reruns > 0 && !is_alone_ && !has_capture() && !result.report.interrupted) rerun(result);
    } catch (const script::Interrupted&) {
      result.report.interrupted = true;
    }
    for (const Which side : both_sides) {
      auto& files = (side == Which::left ? result.report.left : result.report.right).files;
      if (versions_[side].capture) files = versions_[side].capture->facts().sources;
      for (const auto& [path, bytes] : versions_[side].files) {
        if (bytes && read_[side].contains(path)) files[script::shown_name(path)] = *bytes;
      }
    }
    return build_report(std::move(result));
  }

 private:
  bool has_capture() const { return versions_.left.capture || versions_.right.capture; }

  void take_steps_from_captures() {
    std::set<std::int64_t> steps;
    for (const Which side : both_sides) {
      if (!versions_[side].capture) continue;
      const script::CaptureFacts& facts = versions_[side].capture->facts();
      if (is_alone_) throw Error("a capture cannot run again, so it needs a second side to be checked against");
      if (options_.steps > facts.steps && !facts.has_ended)
        throw Error(
            text(versions_[side].name, " has ", facts.steps, " steps that can be judged, and not ", *options_.steps));
      std::int64_t& skip = side == Which::left ? options_.skip_left : options_.skip_right;
      if (skip != 0 && skip != facts.skip)
        throw Error(text(versions_[side].name, " was captured with --skip ", facts.skip, ", and not ", skip));
      skip = facts.skip;
      steps.insert(facts.steps);
    }
    if (!steps.empty()) conditions_.default_steps = *steps.begin();
  }

  void stop_before(std::int64_t turn, CheckResult& result) const {
    script::stop_at(turn, {.kind = ScriptNote::Kind::beyond_capture, .number = turn + options_.skip_left}, result);
  }

  void say(const std::string& line) const {
    if (options_.status) options_.status(without_noted_secrets(line));
  }

  void announce(const script::Room& room) {
    if (std::max(room.disk, room.memory) < notable_bytes || room.disk <= announced_) return;
    announced_ = room.disk;
    say(status_of_room(room.disk, room.memory));
  }

  /// The first steps, and then those that watching has shown to need it.
  CheckResult judge_all() {
    std::optional<CheckResult> result;
    for (int pass = 0; pass < 3; ++pass) {
      std::optional<Both<std::int64_t>> doubt;
      try {
        result = judge(pass == 0);
        if (result->report.passed() && outputs_ && outputs_->first_doubt)
          doubt = pass == 0 ? *outputs_->first_doubt : outputs_->last_doubt;
      } catch (const script::UntracedOutputs& untraced) {
        doubt = untraced.steps;
      }
      if (!doubt || (result && result->report.interrupted)) break;
      if (has_capture() && !result)
        throw Error("the outputs that the sides have in common come after the captured --steps");
      if (has_capture()) {
        stop_before(std::max(doubt->left, doubt->right), *result);
        break;
      }
      say(status_of_second_look(std::max(doubt->left, doubt->right)));
      trace_up_to(*doubt);
    }
    if (!result) throw Error("the outputs that the sides have in common come after more calls than can be traced");
    if (outputs_ && !conditions_.traced_calls) conditions_.traced_calls = {conditions_.steps(), conditions_.steps()};
    if (result->report.passed() && !result->report.interrupted && !watched_.novel.empty()) look_again(*result);
    if (failure_ && result->report.passed()) throw Error(*failure_);
    return std::move(*result);
  }

  /// A large model is traced only from the first doubt on, and takes what earlier calls have left as it really was.
  void trace_up_to(const Both<std::int64_t>& last) {
    conditions_.traced_calls = last;
    for (const Which side : both_sides) {
      const bool is_large = outputs_ && outputs_->first_doubt && nodes_per_call_[side] * last[side] > most_traced_nodes;
      conditions_.first_traced_call[side] = is_large ? (*outputs_->first_doubt)[side] : 1;
      if (!is_large) (*conditions_.traced_calls)[side] = std::max(last[side], conditions_.steps());
    }
  }

  void look_again(CheckResult& result) {
    if (has_capture()) return stop_before(watched_.novel.begin()->first, result);
    say(status_of_second_look(watched_.novel.begin()->first + options_.skip_left));
    try {
      agreed_ = script::take_second_look(setup_, watched_, result, chances_);
    } catch (const script::Interrupted&) {
      result.report.interrupted = true;
    }
  }

  CheckResult judge(bool keeps_files) {
    script::PairRun run(setup_);
    const auto finish = [&] {
      sides_ = nullptr;
      run.stop();
      for (const Which side : both_sides) {
        read_[side].merge(run[side].view().files_read());
        note_secrets_in(read_[side]);
        if (keeps_files && !options_.keep.empty()) run[side].view().keep_in(options_.keep / text(side));
      }
    };
    CheckResult result;
    try {
      sides_ = &run.sides();
      result = run.check();
    } catch (...) {
      finish();
      throw;
    }
    std::tie(agreed_, watched_, outputs_, failure_) =
        std::tuple(sides_->agreed(), sides_->watched(), sides_->outputs(), sides_->failure());
    setup_.plan.names = sides_->names();
    if (outputs_ && result.report.first && options_.keep.empty() && !repeats_) left_ = run.keep_left();
    for (const Which side : both_sides)
      nodes_per_call_[side] =
          std::max(nodes_per_call_[side],
                   run[side].script().step().trace.size() / std::max<std::int64_t>(result.report.judged_steps, 1));
    chances_ = run[Which::right].script().step().chances;
    finish();
    return result;
  }

  void rerun(CheckResult& result) {
    if (repeats_ && !result.report.first) script::try_other_listings(setup_, chances_, result);
    if (!result.report.first) return;
    if (repeats_) return options_.seed ? void() : script::find_unseeded(setup_, chances_, agreed_ + 1, result);
    // The arguments with which one side resumes are no fault.
    const script::Edits edits({&versions_.left, &versions_.right}, read_, options_.skip_left == options_.skip_right);
    if (edits.size() == 0) return;
    conditions_.watch = {};
    say(status_before_reruns(result.report, edits.size()));
    script::Reruns(versions_.left, edits, conditions_, setup_.plan, [&](std::int64_t rerun, std::size_t candidates) {
      say(status_of_rerun(rerun, options_.reruns, candidates));
    }).explain(result, agreed_ + 1, std::move(left_));
  }

  Both<Version> versions_;
  bool is_alone_;
  bool repeats_;
  ScriptOptions options_;
  /// While the first steps are judged.
  const script::ScriptSides* sides_ = nullptr;
  script::Conditions conditions_{
      options_,
      [this] {
        return !options_.progress || options_.progress(sides_ != nullptr ? sides_->updates() : 0, conditions_.steps());
      },
      std::bind_front(&ScriptCheck::announce, this)};
  script::PairSetup setup_{versions_, conditions_};
  double announced_ = 0;

  // What the first steps, and watching, have shown.
  Both<script::Paths> read_;
  std::int64_t agreed_ = 0;
  script::Watched watched_;
  std::optional<script::PairedOutputs> outputs_;
  std::optional<Error> failure_;
  script::Chances chances_;
  Both<std::int64_t> nodes_per_call_{};
  std::shared_ptr<script::ScriptRun> left_;
};

}  // namespace

Report check_scripts(const std::string& left, const std::string& right, const ScriptOptions& options) {
  for (const std::string& command : {left, right}) note_secrets(command, Syntax::words);
  const bool is_alone =
      right.empty() && options.left_folder == options.right_folder && options.left_revision == options.right_revision;
  try {
    Both<Version> versions{script::make_version(left, options.python, options.left_folder, options.left_revision),
                           script::make_version(right.empty() ? left : right, options.python, options.right_folder,
                                                options.right_revision)};
    script::prepare_options(options);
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
