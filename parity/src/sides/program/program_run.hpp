#pragma once

#include <deque>

#include "lockstep/detail/step_observer.hpp"
#include "sides/program/plan.hpp"
#include "sides/program/replay.hpp"
#include "sides/program/taps.hpp"
#include "sides/program/variable_table.hpp"
#include "sides/run.hpp"

namespace lockstep::parity {

class Logger;

struct ProgramOptions {
  Side side;
  /// Whether to leave the shared state out of `Turn::before` where the cue allows it.
  bool lean = false;
};

/// A side that is a program: runs its turns in one mode and in one process, and logs them.
class ProgramRun : public Run, detail::StepObserver {
 public:
  /// The plan must outlive it.
  ProgramRun(const ProgramFactory& factory, const Plan& plan, const ProgramOptions& options);

  std::optional<Turn> step(const Cue& cue) override;
  SideSummary summary() const override;
  FlowOrder order(const Turn& turn) const override { return flow_order(own_trace(turn)); }
  std::optional<NonFiniteOrigin> origin_of_non_finite(const Turn& turn, const Key& key) override;
  Values free_results(const Turn& turn, bool is_identical) override;
  void finish(Which side, Observations& observations) override;

  /// Tells programs apart that share a scenario's name.
  virtual std::uint64_t fingerprint(const Turn& turn) const;
  Trace own_trace(const Turn& turn) const { return flatten(*log_, turn.before); }
  const Setup& setup() const { return setup_; }
  Model& model() const { return program_->model; }

 protected:
  /// Calls `train`, and fills in the turn's values.
  virtual void train(Turn& turn, bool lean);
  void train_on(const Named& batch, Turn& turn, bool lean);

  const Plan& plan_;

 private:
  std::optional<Mode> forced_mode() const override { return setup_.mode; }
  void before_call(const detail::ObservedCall& call) override;
  Note around_host_code(std::span<const Tensor> arguments,
                        const std::function<const detail::StepResult&()>& run) override;
  void after_call(const detail::ObservedCall& call, const detail::StepResult& result, const Note& note) override;

  void relate_to_record(Turn& turn, const Turn& recorded);
  void watch_statistics(const Log& log, std::int64_t step);

  Setup setup_;
  bool lean_;
  std::unique_ptr<Program> program_;
  VariableTable variables_;
  Taps taps_;
  OpReplayer replayer_;
  std::int64_t turns_ = 0;
  /// The latest turns' times.
  std::deque<double> milliseconds_;
  std::size_t longest_log_ = 0;

  /// Whether the latest turn followed another program, and the state that it would have had on its own, if that
  /// differs.
  bool followed_ = false;
  Values free_state_;
  std::string conditions_;
  bool lacks_optimizer_state_ = false;
  std::set<Key> replaced_by_rename_;
  std::vector<parity::Note> notes_;
  /// By layer: the first read of its moving statistics, or nothing once they have been written.
  std::map<std::string_view, std::optional<Symptom>> statistics_;

  // Of the latest turn.
  std::optional<TurnLog> log_;
  Logger* host_ = nullptr;
  bool ran_host_code_ = false;
  Values returned_;
};

}  // namespace lockstep::parity
