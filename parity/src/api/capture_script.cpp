#include <algorithm>

#include "check/script_run.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/parity/scripts.hpp"
#include "report/secrets.hpp"
#include "sides/script/capture.hpp"
#include "sides/script/process.hpp"

namespace lockstep::parity {
namespace {

using script::Json;

/// Asks a script for the turns that a check would ask for.
class Capturing {
 public:
  Capturing(script::Version version, const std::filesystem::path& folder, const ScriptOptions& options)
      : options_(options), writer_(folder), version_(std::move(version)) {
    conditions_.watch = script::watch_limits(options);
    facts_ = {
        .name = without_secrets(version_.name, Syntax::words), .steps = conditions_.steps(), .skip = options.skip_left};
  }

  CaptureSummary run() {
    std::unique_ptr<script::Channel> channel = run_.start(false);
    take_steps(*channel);
    watch(*channel);
    channel.reset();
    // Machines would not begin a second run together.
    if (has_exported_ && summary_.ranks == summary_.job_ranks && !predicts_) take_nudged_steps();
    const std::set<std::filesystem::path> read = run_.view().files_read();
    note_secrets_in(read);
    for (const std::filesystem::path& file : read) {
      if (!named_.contains(script::shown_name(file))) continue;
      if (const std::optional<std::string> source = version_.read(file))
        facts_.sources[script::shown_name(file)] = *source;
    }
    writer_.finish(facts_, [](const std::string& name, const std::string& text) {
      if (name.empty()) return without_secrets(text, Syntax::code);
      const std::string masked = without_secrets(name + '=' + text, Syntax::words);
      return masked.starts_with(name + '=') ? masked.substr(name.size() + 1) : masked;
    });
    summary_.cut_short = !facts_.has_ended;
    return summary_;
  }

 private:
  void take_steps(script::Channel& channel) {
    for (script::Order order; !facts_.has_ended && !predicts_;) {
      std::vector<Json> turns = channel.next_turn(order);
      if (turns.empty()) facts_.has_ended = true;
      if (turns.empty()) return;
      orders_.push_back(order);
      note(turns);
      writer_.add(std::move(turns));
      if (order.tail) return;
      order.tail = updates_.has_enough(facts_.steps, summary_.steps);
    }
  }

  void note(const std::vector<Json>& turns) {
    const Json& first = turns.front();
    facts_.framework = first.at("framework").get<std::string>().starts_with("PyTorch") ? "torch" : "tensorflow";
    std::tie(summary_.ranks, summary_.job_ranks) = std::pair(std::ssize(turns), first.at("ranks").get<std::int64_t>());
    predicts_ = first.contains("outputs");
    facts_.has_ended = predicts_ && first.value("ended", false);
    if (predicts_) summary_.steps = std::min(first.at("outputs").back().at("step").get<std::int64_t>(), facts_.steps);
    summary_.steps += first.at("updates").empty() ? 0 : 1;
    updates_.add(turns);
    for (const Json& turn : turns) {
      has_exported_ = has_exported_ || turn.at("exported");
      note_files(turn);
    }
  }

  /// Any text that has the form of a line may name one.
  void note_files(const Json& json) {
    if (json.is_string()) {
      const auto& line = json.get_ref<const std::string&>();
      if (const std::size_t colon = line.rfind(':'); colon != std::string::npos) named_.insert(line.substr(0, colon));
    } else if (json.is_structured()) {
      for (const Json& part : json) note_files(part);
    }
  }

  /// A failure here is left for a check of the live script to find.
  void watch(script::Channel& channel) {
    script::Order order = script::order_to_watch(conditions_.watch);
    try {
      // The step after the last that is asked for shows whether there is one.
      for (std::int64_t taken = 0;
           !facts_.has_ended && !predicts_ && conditions_.watch.steps > 0 && taken <= conditions_.watch.steps;) {
        std::vector<Json> turns = channel.next_turn(order);
        facts_.has_ended = turns.empty();
        taken += turns.empty() || turns.front().value("tail", false) ? 0 : 1;
        summary_.watched_steps = std::min(taken, conditions_.watch.steps);
        writer_.add(std::move(turns));
      }
    } catch (const script::OutOfTime&) {
      return;
    } catch (const Error& error) {
      if (options_.status) options_.status(without_secrets(error.what(), Syntax::words));
    }
  }

  void take_nudged_steps() {
    try {
      const std::unique_ptr<script::Channel> channel = run_.start(true);
      for (const script::Order& order : orders_) writer_.add_nudged(channel->next_turn(order));
    } catch (const Error& error) {
      detail::log_info(detail::text("nothing is known to rest on the floats that a script reads: ", error.what()));
    }
  }

  const ScriptOptions& options_;
  script::CaptureWriter writer_;
  script::Version version_;
  script::Conditions conditions_{
      options_, [this] { return !options_.progress || options_.progress(summary_.steps, conditions_.steps()); },
      [](const script::Room&) {}};
  script::ScriptRun run_{version_, Which::left, conditions_, {.is_captured = true}};
  script::CaptureFacts facts_;
  CaptureSummary summary_;
  script::UpdateCounts updates_;
  std::vector<script::Order> orders_;
  std::set<std::string> named_;
  bool has_exported_ = false;
  bool predicts_ = false;
};

}  // namespace

CaptureSummary capture_script(const std::string& side, const std::filesystem::path& folder,
                              const ScriptOptions& options) {
  note_secrets(side, Syntax::words);
  try {
    script::Version version = script::make_version(side, options.python, options.left_folder, options.left_revision);
    if (version.capture) throw Error(side + " is a capture already");
    script::prepare_options(options);
    CaptureSummary summary = Capturing(std::move(version), folder, options).run();
    summary.folder = folder.string();
    return summary;
  } catch (const script::Interrupted&) {
    throw Error("interrupted, so nothing was captured");
  } catch (const Json::exception& error) {
    throw Error(detail::text("the adapter's message is not of this release: ", error.what()));
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error(detail::text("cannot write the capture ", folder.string(), ": ", error.code().message()));
  } catch (const Error& error) {
    throw Error(without_secrets(error.what(), Syntax::words));
  }
}

}  // namespace lockstep::parity
