#include "sides/record/record.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "lockstep/detail/files.hpp"
#include "lockstep/detail/text.hpp"
#include "sides/ranks/job.hpp"
#include "sides/record/header.hpp"

namespace lockstep::parity {
namespace {

namespace fs = std::filesystem;
using detail::text;

std::string step_file(std::int64_t step) {
  const std::string digits = std::to_string(step);
  return text("step-", std::string(6 - std::min<std::size_t>(digits.size(), 6), '0'), digits, ".safetensors");
}

[[noreturn]] void refuse(const fs::path& path, std::string_view cause) {
  throw Error(text(detail::printable(path.string()), ": ", cause));
}

/// Other files, such as the draft of a run that was killed, are passed over.
std::set<std::int64_t> steps_in(const fs::path& folder) {
  std::set<std::int64_t> steps;
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure); !failure && entry != fs::directory_iterator();
       entry.increment(failure)) {
    const std::string name = entry->path().filename().string();
    std::int64_t step = -1;
    if (name.starts_with("step-")) std::from_chars(name.data() + 5, name.data() + name.size(), step);
    if (step >= 0 && step < std::int64_t{1} << 60 && name == step_file(step)) steps.insert(step);
  }
  if (failure) refuse(folder, text("cannot read the record's folder: ", failure.message()));
  return steps;
}

bool has_header(const fs::path& folder) {
  std::error_code unknown;
  return fs::exists(folder / header_name, unknown);
}

bool is_our_header(const fs::path& file) {
  try {
    return !read_header(file).conditions.empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Named RecordStep::batch() const {
  Named batch;
  for (const Key& key : keys) {
    if (key.group == Group::input) batch.set(path_of(key), values.at(key));
  }
  return batch;
}

Record::Record(fs::path folder) : folder_(std::move(folder)) {
  const std::set<std::int64_t> steps = steps_in(folder_);
  if (!has_header(folder_)) refuse(folder_, "this is not a record, since it has no run.json");
  header_ = read_header(folder_ / header_name);
  if (steps.size() < 2) refuse(folder_, "the record holds no step, so there is nothing to compare");
  start_ = last_ = *steps.begin();
  while (steps.contains(last_ + 1)) ++last_;
  if (last_ != *steps.rbegin())
    refuse(folder_ / step_file(last_ + 1), "the file is missing, although later steps are there");
}

RecordStep Record::read(std::int64_t step, const Renames& renames) const {
  TensorFile file = read_safetensors(folder_ / step_file(step));
  RecordStep found{.metadata = std::move(file.metadata)};
  for (const auto& [name, tensor] : file.tensors) {
    const Key key = key_of(name);
    found.values.emplace(found.keys.emplace_back(key.group == Group::input ? key : renamed(key, renames)), tensor);
  }
  return found;
}

Options Record::options_for(const Options& defaults) const {
  Options options = defaults;
  try {
    for (const auto& [name, value] : header_.options) {
      // Only a job of several ranks has this option.
      if (name != sync_norm || std::ranges::count(options.all(), name, &Option::name) > 0) options.set(name, value);
    }
  } catch (const Error& error) {
    refuse(folder_ / header_name, error.what());
  }
  return options;
}

SideSummary Record::summary() const { return {header_.producer.empty() ? folder_.string() : header_.producer}; }

void prepare_record_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) refuse(folder, text("cannot make the folder: ", failure.message()));
  const std::set<std::int64_t> steps = steps_in(folder);
  if (!has_header(folder) && steps.empty()) return;
  if (steps.size() > 1 || !is_our_header(folder / header_name))
    refuse(folder, "the folder already holds a record; name another, or remove it");
  if (!steps.empty()) fs::remove(folder / step_file(*steps.begin()), failure);
}

void write_step(const fs::path& folder, std::int64_t step, const Values& values) {
  Named tensors;
  for (const auto& [key, tensor] : values) tensors.set(to_string(key), tensor);
  write_safetensors(folder / step_file(step), tensors);
}

DType dtype_of(const Values& values) {
  // Frameworks keep losses and step counts in any type, so weights and gradients decide if there are any.
  for (const Group group : {Group::param, Group::grad, Group::state, Group::loss}) {
    const Values members = only(values, group);
    const auto has = [&](DType dtype) {
      return std::ranges::any_of(members, [&](const auto& entry) { return entry.second.dtype() == dtype; });
    };
    if (has(DType::f32)) return DType::f32;
    if (has(DType::f64)) return DType::f64;
  }
  return DType::f32;
}

}  // namespace lockstep::parity
