#include "sides/record/record_run.hpp"

#include <algorithm>

#include "sides/record/notes.hpp"

namespace lockstep::parity {

Plan plan_for(const Record& record, Scenario scenario, CheckOptions options) {
  // Another program's options mean nothing here, unless they are all this scenario's too.
  const auto is_ours = [&](const auto& entry) {
    return std::ranges::count(scenario.options.all(), entry.first, &Option::name) > 0;
  };
  if (record.header().scenario == scenario.name || std::ranges::all_of(record.header().options, is_ours))
    scenario.options = record.options_for(scenario.options);
  scenario.data = [&](const DataRequest& /*request*/) {
    return Data{[&](std::int64_t step) { return record.read(step).batch(); }, "the record's batches"};
  };
  const std::int64_t available = record.last() - record.start();
  options.steps = std::min(options.steps.value_or(available), available);
  options.seed = record.header().seed.value_or(options.seed);
  return {scenario, options};
}

RecordRun::RecordRun(const Record& record, std::int64_t start, Renames renames, bool strict)
    : record_(record),
      renames_(std::move(renames)),
      strict_(strict),
      start_(start),
      step_(start),
      file_(record.read(start, renames_)),
      state_(shared_state(file_.values)),
      only_gradients_(start == 0 && only(state_, Group::opt).empty()) {}

std::optional<Turn> RecordRun::step(const Cue& /*cue*/) {
  if (step_ == record_.last()) return std::nullopt;
  const RecordHeader& header = record_.header();
  Turn turn{.step = step_ + 1, .record = record_.folder().string(), .conditions = header.conditions};
  // Counters say where in the run this is. At the beginning a rate is the program's own: another one is a fault.
  for (const auto& [key, value] : step_ == start_ ? file_.values : Values()) {
    const bool counter = key.group == Group::random || key.group == Group::control;
    if (counter && (start_ > 0 || !is_floating(value.dtype()))) turn.counters.emplace(key, value);
  }
  file_ = record_.read(++step_, renames_);
  for (const auto& [key, replacement] : read_replacements(file_.metadata)) {
    replaced_.keys.insert(key);
    replaced_.relative = std::max(replaced_.relative, replacement.relative);
  }
  turn.batch = file_.batch();
  turn.after = file_.values;
  turn.before = std::exchange(state_, shared_state(turn.after));
  turn.precision = {dtype_of(turn.after), header.half_ulp, header.weight_half_ulp};
  if (only(turn.after, Group::grad).empty() || !only(turn.before, Group::opt).empty()) only_gradients_ = false;
  return turn;
}

/// Layer outputs are in the order of their calls, or else of their file, and come before all else but the batch.
FlowOrder RecordRun::order(const Turn& turn) const {
  FlowOrder order = Run::order(turn);
  std::vector<Key> keys = read_output_order(file_.metadata);
  keys.insert(keys.end(), file_.keys.begin(), file_.keys.end());
  std::int64_t rank = -std::ssize(keys);
  for (const Key& key : keys) {
    if (key.group == Group::input) order.results.emplace(key, 2 * -std::ssize(keys));
    if (key.group != Group::output) continue;
    order.results.emplace(key, rank);
    order.layers.emplace(layer_of(key), rank++);
  }
  return order;
}

void RecordRun::finish(Which side, Observations& observations) {
  replaced_.side = side;
  if (!replaced_.keys.empty()) observations.notes.emplace_back(replaced_);
}

RecordWriter::RecordWriter(std::filesystem::path folder, std::string scenario, const ProgramRun& program)
    : folder_(std::move(folder)), scenario_(std::move(scenario)), program_(program) {
  prepare_record_folder(folder_);
}

std::optional<Turn> RecordWriter::step(const Cue& cue) {
  const Turn& turn = *cue.other;
  const auto write = [&](std::int64_t step, Values values) {
    std::erase_if(values, [&](const auto& entry) {
      return entry.first.group == Group::result || turn.incomparable.contains(entry.first);
    });
    write_step(folder_, step, values);
  };
  // Layers make their variables in the first step, so only now is the state before it known.
  if (!std::exchange(begun_, true)) {
    write_header(folder_, scenario_, program_.setup(), program_.fingerprint(turn));
    write(turn.step - 1, turn.before);
  }
  Values results = turn.after;
  for (const auto& [name, tensor] : turn.batch)
    results.emplace(Key{Group::input, name}, in_dtype(tensor, turn.precision.dtype));
  write(turn.step, std::move(results));
  return MirrorRun::step(cue);
}

}  // namespace lockstep::parity
