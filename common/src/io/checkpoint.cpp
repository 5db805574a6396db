#include "lockstep/io/checkpoint.hpp"

#include <algorithm>
#include <charconv>

#include "io/formats/bytes.hpp"
#include "io/slot_state.hpp"
#include "io/state_matcher.hpp"
#include "lockstep/detail/arithmetic.hpp"
#include "lockstep/detail/checkpoint.hpp"
#include "training/slots.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t format_version = 1;
constexpr std::string_view reserved_prefix = "lockstep.";
constexpr const char* format_key = "lockstep.checkpoint";
constexpr const char* step_key = "lockstep.step";
constexpr const char* seed_key = "lockstep.seed";
constexpr const char* arithmetic_key = "lockstep.arithmetic";
constexpr const char* averaged_key = "lockstep.averaged";

template <class Number>
Number take_number(Metadata& metadata, const char* key) {
  const auto entry = metadata.extract(key);
  if (!entry) io::refuse("is not a checkpoint: its metadata lacks ", key);
  const std::string& digits = entry.mapped();
  Number number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size() || digits.starts_with('-')) {
    io::refuse("has \"", io::printable(digits), "\" for ", key, ", which is no whole number from 0 up");
  }
  return number;
}

bool is_weight_of(const Module& module, std::string_view name) {
  const std::string below = module.path().empty() ? "/" : detail::text('/', module.path(), '/');
  return name.starts_with(detail::text(Role::parameter, below)) ||
         name.starts_with(detail::text(Role::statistic, below));
}

detail::Exchange strongest_exchange(const Model& model) {
  std::int64_t strongest = 0;
  for (const detail::Slots* slots : detail::all_slots(model))
    strongest = std::max<std::int64_t>(strongest, *slots->exchange);
  return static_cast<detail::Exchange>(strongest);
}

}  // namespace

Named detail::whole_state(const Model& model) {
  Named state = model.state();
  for (const auto& [name, value] : model.waiting_state()) state.set(name, value);
  return state;
}

void save_checkpoint(const std::filesystem::path& path, const Model& model, std::int64_t step, const Metadata& notes) {
  io::about(path.native(), [&] {
    if (step < 0) io::refuse("a checkpoint's step cannot be ", step);
    for (const auto& [key, note] : notes) {
      if (key.starts_with(reserved_prefix)) io::refuse("a note cannot be named \"", io::printable(key), '"');
    }
  });
  Metadata metadata = notes;
  metadata[format_key] = std::to_string(format_version);
  metadata[step_key] = std::to_string(step);
  metadata[seed_key] = std::to_string(model.seed());
  metadata[arithmetic_key] = std::to_string(detail::arithmetic);
  if (strongest_exchange(model) != detail::Exchange::none) metadata[averaged_key] = "1";
  // If the folder cannot be made, writing fails and says why.
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  write_safetensors(path, detail::whole_state(model), metadata);
}

Checkpoint read_checkpoint(const std::filesystem::path& path) {
  TensorFile file = read_safetensors(path);
  return io::about(path.native(), [&] {
    const auto version = take_number<std::int64_t>(file.metadata, format_key);
    if (version != format_version) {
      io::refuse("is a checkpoint of format ", version, "; this version of Lockstep reads format ", format_version);
    }
    const int arithmetic = file.metadata.contains(arithmetic_key) ? take_number<int>(file.metadata, arithmetic_key) : 1;
    const bool averaged = file.metadata.erase(averaged_key) != 0;
    return Checkpoint{.state = std::move(file.tensors),
                      .step = take_number<std::int64_t>(file.metadata, step_key),
                      .seed = take_number<std::uint64_t>(file.metadata, seed_key),
                      .notes = std::move(file.metadata),
                      .arithmetic = arithmetic,
                      .averaged = averaged};
  });
}

void detail::restore(const Checkpoint& checkpoint, const std::filesystem::path& path, Model& model) {
  io::about(path.native(), [&] {
    if (checkpoint.averaged) {
      io::refuse(
          "was saved while a WeightAverage had put its averages in the weights' places, so training cannot "
          "resume from it; load_weights reads those averages");
    }
    if (strongest_exchange(model) == Exchange::in_use) {
      io::refuse("cannot be loaded inside WeightAverage::use, which would then exchange its weights and averages");
    }
    const auto accumulates = [](const Slots* each) { return each->kind() == "accumulator"; };
    const Named saved = std::ranges::any_of(all_slots(model), accumulates)
                            ? io::with_accumulator_flags(checkpoint.state)
                            : checkpoint.state;
    const io::SlotState slots = io::reconcile_slots(saved, model);
    io::StateMatcher matcher(io::wanted_variables(model.variables()));
    for (const Named* part : {&saved, &slots.added}) {
      for (const auto& [name, value] : *part) {
        if (!slots.early.contains(name)) matcher.offer(name, value, name);
      }
    }
    matcher.check();
    if (checkpoint.seed != model.seed()) {
      io::refuse("was saved with seed ", checkpoint.seed, ", and the model has seed ", model.seed(),
                 ", so it would draw other random numbers; use that seed, or load_weights");
    }
    model.clear_waiting_state();
    matcher.assign(model);
    model.set_state(slots.early);
    for (const Slots* each : all_slots(model)) *each->exchange = static_cast<std::int64_t>(Exchange::none);
  });
}

std::int64_t load_checkpoint(const std::filesystem::path& path, Model& model) {
  const Checkpoint checkpoint = read_checkpoint(path);
  detail::restore(checkpoint, path, model);
  return checkpoint.step;
}

void save_weights(const std::filesystem::path& path, const Module& module) {
  Named weights;
  for (const auto& [name, value] : detail::whole_state(module.model())) {
    if (is_weight_of(module, name)) weights.set(name, value);
  }
  if (weights.empty())
    io::refuse(io::printable(path.native(), io::longest_path),
               ": there are no weights to save yet; a layer makes them at its first call");
  write_safetensors(path, weights);
}

void load_weights(const std::filesystem::path& path, Module& module) {
  const TensorFile file = read_safetensors(path);
  io::about(path.native(), [&] {
    io::StateMatcher matcher(io::wanted_weights(module));
    for (const auto& [name, value] : file.tensors) {
      if (is_weight_of(module, name)) matcher.offer(name, value, name);
    }
    matcher.check();
    if (matcher.empty()) io::refuse("holds no weights for ", module.path().empty() ? "the model" : module.path());
    matcher.assign(module.model());
  });
}

}  // namespace lockstep
