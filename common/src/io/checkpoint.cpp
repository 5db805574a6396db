#include "lockstep/io/checkpoint.hpp"

#include <charconv>

#include "io/fit.hpp"
#include "io/formats/bytes.hpp"
#include "lockstep/detail/arithmetic.hpp"
#include "lockstep/detail/checkpoint.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t format_version = 1;
constexpr std::string_view reserved_prefix = "lockstep.";
constexpr const char* format_key = "lockstep.checkpoint";
constexpr const char* step_key = "lockstep.step";
constexpr const char* seed_key = "lockstep.seed";
constexpr const char* arithmetic_key = "lockstep.arithmetic";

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
    return Checkpoint{.state = std::move(file.tensors),
                      .step = take_number<std::int64_t>(file.metadata, step_key),
                      .seed = take_number<std::uint64_t>(file.metadata, seed_key),
                      .notes = std::move(file.metadata),
                      .arithmetic = arithmetic};
  });
}

void detail::restore(const Checkpoint& checkpoint, const std::filesystem::path& path, Model& model) {
  io::about(path.native(), [&] {
    io::Fit fit(model.variables());
    for (const auto& [name, value] : checkpoint.state) fit.offer(name, value, name);
    const Named values = fit.values();
    if (checkpoint.seed != model.seed()) {
      io::refuse("was saved with seed ", checkpoint.seed, ", and the model has seed ", model.seed(),
                 ", so it would draw other random numbers; use that seed, or load_weights");
    }
    model.set_state(values);
  });
}

std::int64_t load_checkpoint(const std::filesystem::path& path, Model& model) {
  const Checkpoint checkpoint = read_checkpoint(path);
  detail::restore(checkpoint, path, model);
  return checkpoint.step;
}

void load_weights(const std::filesystem::path& path, Module& module) {
  const TensorFile file = read_safetensors(path);
  io::about(path.native(), [&] {
    io::Fit fit(io::weights_among(module.variables()));
    for (const auto& [name, value] : file.tensors) {
      if (is_weight_of(module, name)) fit.offer(name, value, name);
    }
    const Named values = fit.values();
    if (values.empty()) io::refuse("holds no weights for ", module.path().empty() ? "the model" : module.path());
    module.model().set_state(values);
  });
}

}  // namespace lockstep
