#include "command_line/destinations.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "command_line/console.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/text.hpp"
#include "report/wording.hpp"
#include "sides/script/command.hpp"

namespace lockstep::parity {
namespace {

namespace fs = std::filesystem;
using detail::text;

struct Destination {
  std::string_view flag;
  std::string_view description;
  std::string Request::* path;
  std::string Outcome::* content;
};

constexpr std::array destinations{Destination{"--json", "JSON", &Request::json, &Outcome::json},
                                  Destination{"--html", "HTML report", &Request::html, &Outcome::html},
                                  Destination{"--dump-graph", "Graph", &Request::graph, &Outcome::graph},
                                  Destination{"--patch", "Patch", &Request::patch, &Outcome::patch}};

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path full = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : full.has_filename() ? full : full.parent_path();
}

bool is_input(const fs::path& path, const Request& request) {
  const auto is = [](const fs::path& file, const fs::path& input) { return !input.empty() && resolved(input) == file; };
  if (is(path, request.check.checkpoint) || is(path, request.check.data)) return true;
  for (const std::string& side : {request.left_script, request.right_script}) {
    // All that is in a capture's parts belongs to it.
    const std::string inside = (resolved(side) / "ranks-").string();
    if (!side.empty() && path.native().starts_with(inside)) return true;
    for (const fs::path& folder : {request.scripts.left_folder, request.scripts.right_folder}) {
      const script::Command command = script::parse_command(side, "", folder);
      const auto names_it = [&](const std::string& word) { return is(path, command.folder / word); };
      if (exists(path) && std::ranges::any_of(script::words_of(command.text()), names_it)) return true;
    }
  }
  if (path.filename() != "run.json" && path.extension() != ".safetensors") return false;
  const std::array<fs::path, 5> records{request.against, request.out, request.left_record, request.right_record,
                                        request.compare.noise};
  return std::ranges::any_of(records, [&](const fs::path& record) { return is(path.parent_path(), record); });
}

void check_writable(const fs::path& path) {
  std::error_code error;
  // Opening a pipe for a trial would end its reader's input.
  if (!fs::is_fifo(path, error)) const detail::AtomicFile trial(path);
}

}  // namespace

void check_destinations(const Request& request) {
  std::vector<fs::path> taken;
  for (const Destination& destination : destinations) {
    const std::string& name = request.*destination.path;
    if (name.empty()) continue;
    const fs::path path = name == standard_output ? fs::path(name) : resolved(name);
    if (std::ranges::count(taken, path) > 0)
      throw Error(text(destination.flag, ' ', name, ": another report goes there"));
    taken.push_back(path);
    if (name == standard_output) continue;
    if (is_input(path, request)) throw Error(text(destination.flag, ' ', name, ": the run itself needs that file"));
    check_writable(name);
  }
}

bool takes_standard_output(const Request& request) {
  return std::ranges::any_of(destinations,
                             [&](const Destination& each) { return request.*each.path == standard_output; });
}

void deliver(const Outcome& outcome, const Request& request) {
  std::string printed = outcome.text;
  std::string_view gap = "\n";
  std::exception_ptr failure;
  for (const Destination& destination : destinations) {
    const std::string& name = request.*destination.path;
    if (name.empty() || name == standard_output) continue;
    if ((outcome.*destination.content).empty()) {
      printed +=
          text(std::exchange(gap, ""), destination.description, ": none, so ", visible(name), " was not written\n");
      continue;
    }
    try {
      detail::write_file(name, outcome.*destination.content);
      printed += text(std::exchange(gap, ""), destination.description, ": ", visible(name), '\n');
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
  }
  for (const Destination& destination : destinations) {
    if (request.*destination.path == standard_output) printed = outcome.*destination.content;
  }
  print(printed);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lockstep::parity
