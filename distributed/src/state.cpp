#include <charconv>
#include <functional>

#include "lockstep/detail/checkpoint.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/ranks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/distributed.hpp"

namespace lockstep::distributed {
namespace {

using detail::Ranks;
using detail::text;
using detail::whole_state;

constexpr const char* rank_count_note = "ranks.count";

std::string note_for(int rank, std::string_view variable) { return text("ranks.", rank, '.', variable); }

std::string_view characters_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
}

Tensor tensor_from(std::string_view characters, const Type& type) {
  return from_bytes(std::as_bytes(std::span(characters)), type);
}

std::string to_hexadecimal(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  for (const unsigned char byte : bytes) result += {digits[byte / 16], digits[byte % 16]};
  return result;
}

/// Ends at the first pair of characters that is no number.
std::string from_hexadecimal(std::string_view digits) {
  std::string bytes;
  for (std::size_t index = 0; index + 2 <= digits.size(); index += 2) {
    unsigned char byte = 0;
    const char* const pair = &digits[index];
    if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2) break;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

/// Runs `work` on rank 0 alone, and gives all ranks its result or its error.
std::string on_first_rank(Ranks& ranks, std::string_view subject, const std::function<std::string()>& work) {
  std::string outcome;
  try {
    if (ranks.rank() == 0) outcome = work() + '+';
  } catch (const std::exception& error) {
    outcome = text(error.what(), '-');
  }
  outcome = std::move(ranks.gather(subject, outcome).front());
  const bool failed = outcome.back() == '-';
  outcome.pop_back();
  if (failed) throw Error(outcome);
  return outcome;
}

void require_same_variables(Ranks& ranks, std::string subject, const Named& state) {
  for (const auto& [name, value] : state) subject += text('\n', name, ' ', value.type());
  ranks.gather(subject, {});
}

/// From the dtype's number and the extents, separated by spaces.
Type parse_type(std::string_view numbers) {
  const auto next = [&] { return std::stoll(std::string(detail::take_until(numbers, ' '))); };
  Type type{static_cast<DType>(next()), {}};
  while (!numbers.empty()) type.shape.push_back(next());
  return type;
}

bool may_differ(std::string_view name) {
  return !name.starts_with(text(Role::parameter, '/')) && !name.starts_with(text(Role::optimizer, '/'));
}

void note_own_values(Ranks& ranks, const std::string& name, const Tensor* value, Metadata& notes) {
  const std::vector<std::string> all = ranks.gather("save_checkpoint", value == nullptr ? "" : characters_of(*value));
  for (int rank = 1; rank < ranks.size(); ++rank) {
    if (all[rank] != all[0] && !all[rank].empty()) notes[note_for(rank, name)] = to_hexadecimal(all[rank]);
  }
  notes[rank_count_note] = text(ranks.size());
}

/// The notes that hold other ranks' values, as lines of a key and a value. With another number of ranks, all start
/// from the values of rank 0.
std::string list_own_values(const Metadata& notes, const std::filesystem::path& path, const Model& model,
                            int rank_count) {
  const auto count = notes.find(rank_count_note);
  if (count == notes.end() || count->second != text(rank_count)) return {};
  std::string list;
  for (const Variable& variable : model.variables()) {
    for (int rank = 1; rank < rank_count; ++rank) {
      const auto note = notes.find(note_for(rank, variable.name()));
      if (note == notes.end()) continue;
      const std::size_t bytes = variable.type().bytes();
      if (note->second.size() != 2 * bytes || from_hexadecimal(note->second).size() != bytes) {
        throw Error(text(detail::printable(path.string()), ": the note ", note->first, " is not ", variable.type()));
      }
      list += text('\n', note->first, '\n', note->second);
    }
  }
  return list;
}

void take_own_values(std::string_view list, Model& model, int rank) {
  for (const Variable& variable : model.variables()) {
    const std::string key = text('\n', note_for(rank, variable.name()), '\n');
    const std::size_t found = list.find(key);
    if (found == std::string_view::npos) continue;
    const std::string_view digits = list.substr(found + key.size(), 2 * variable.type().bytes());
    variable.assign(tensor_from(from_hexadecimal(digits), variable.type()));
  }
}

}  // namespace

void broadcast_state(Model& model, Line line) {
  const detail::CalledFrom caller(line);
  if (detail::current_replica() == nullptr) return;
  Ranks& ranks = detail::current_replica()->ranks;
  ranks.progress = {};
  const Named own = model.state();
  require_same_variables(ranks, "broadcast_state", own);
  const Named waiting = model.waiting_state();
  std::string listing;
  for (const auto& [name, value] : waiting) {
    listing += text(name, '\n', static_cast<int>(value.dtype()), ' ', detail::join(value.shape(), " "), '\n');
  }
  std::vector<std::pair<std::string, Type>> wanted;
  for (const auto& [name, value] : own) wanted.emplace_back(name, value.type());
  listing = ranks.gather("broadcast_state", listing).front();
  for (std::string_view rest = listing; !rest.empty();) {
    const std::string_view name = detail::take_until(rest, '\n');
    wanted.emplace_back(name, parse_type(detail::take_until(rest, '\n')));
  }
  Named first;
  for (const auto& [name, type] : wanted) {
    const std::string_view offered =
        ranks.rank() != 0 ? "" : characters_of((own.contains(name) ? own : waiting).at(name));
    first.set(name, tensor_from(ranks.gather("broadcast_state", offered).front(), type));
  }
  model.clear_waiting_state();
  model.set_state(first);
}

void save_checkpoint(const std::filesystem::path& path, const Model& model, std::int64_t step, const Metadata& notes,
                     Line line) {
  const detail::CalledFrom caller(line);
  if (detail::current_replica() == nullptr) return lockstep::save_checkpoint(path, model, step, notes);
  Ranks& ranks = detail::current_replica()->ranks;
  ranks.gather(text("save_checkpoint\nstep ", step), {});
  const Named state = whole_state(model);
  // The caller may pass on the notes of an earlier checkpoint.
  Metadata all_notes = notes;
  std::erase_if(all_notes, [](const auto& note) { return note.first.starts_with("ranks."); });
  std::vector<std::string> parted;
  for (const auto& [name, rank] : find_dissent(ranks, state)) {
    if (may_differ(name)) {
      note_own_values(ranks, name, state.find(name), all_notes);
    } else {
      parted.push_back(text(name, " on rank ", rank));
    }
  }
  on_first_rank(ranks, "save_checkpoint", [&] {
    lockstep::save_checkpoint(path, model, step, all_notes);
    return std::string();
  });
  if (parted.empty()) return;
  detail::fail("save_checkpoint", text("the replicas have parted, and only rank 0's is saved. These differ from it: ",
                                       detail::list_some(parted, 3)));
}

std::int64_t resume(const std::filesystem::path& path, Model& model, Line line) {
  const detail::CalledFrom caller(line);
  const auto is_missing = [&] {
    std::error_code error;
    return !std::filesystem::exists(path, error) && !error;
  };
  if (detail::current_replica() == nullptr) return is_missing() ? 0 : load_checkpoint(path, model);
  Ranks& ranks = detail::current_replica()->ranks;
  ranks.progress = {};
  require_same_variables(ranks, "resume", model.state());
  const std::string loaded = on_first_rank(ranks, "resume", [&] {
    if (is_missing()) return std::string();
    const Checkpoint checkpoint = read_checkpoint(path);
    const std::string own_values = list_own_values(checkpoint.notes, path, model, ranks.size());
    detail::restore(checkpoint, path, model);
    return text(checkpoint.step, own_values);
  });
  if (loaded.empty()) return 0;
  broadcast_state(model);
  take_own_values(loaded, model, ranks.rank());
  return std::stoll(loaded);
}

}  // namespace lockstep::distributed
