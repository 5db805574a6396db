#include "lockstep/parity/command_line.hpp"

#include <new>
#include <optional>

#include "command_line/commands.hpp"
#include "command_line/console.hpp"
#include "command_line/destinations.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/threads.hpp"
#include "report/secrets.hpp"
#include "sides/ranks/job.hpp"

namespace lockstep::parity {
namespace {

constexpr int status_passed = 0;
constexpr int status_failed = 1;
constexpr int status_refused = 2;

Outcome execute_monitored(std::string_view command, const Request& request, const std::vector<Scenario>& scenarios) {
  // mpirun gives its ranks a terminal, wherever its own output goes.
  const bool colour = colour_wanted() && rank_count() == 1;
  std::optional<ReservedOutput> reserved;
  if (takes_standard_output(request)) reserved.emplace();
  RunMonitor monitor;
  const Progress progress = [&](std::int64_t done, std::int64_t total) { return monitor.advance(done, total); };
  return execute(command, request, scenarios, progress, colour);
}

int serve(const std::string& program, int argc, const char* const* argv, const std::vector<Scenario>& scenarios) {
  Request request;
  const Parsed parsed = parse(make_grammar(program, request), argc, argv);
  if (parsed.command.empty()) {
    if (is_first_rank()) print(parsed.answer);
    return status_passed;
  }
  if (is_first_rank()) check_destinations(request);
  if (request.threads) set_thread_count(*request.threads);
  const Outcome outcome = execute_monitored(parsed.command, request, scenarios);
  if (is_first_rank()) deliver(outcome, request);
  return outcome.passed ? status_passed : status_failed;
}

}  // namespace

int run_command_line(int argc, const char* const* argv, const std::vector<Scenario>& scenarios) {
  const std::string program = argc > 0 ? std::filesystem::path(argv[0]).filename().string() : "parity-test";
  std::shared_ptr<void> job;
  Ending ending{status_refused};
  try {
    job = join_job();
    ending.status = serve(program, argc, argv, scenarios);
  } catch (const std::bad_alloc&) {
    ending.error = "out of memory";
  } catch (const std::exception& error) {
    // A command that lacks its quotes is repeated in the complaint about it.
    note_secrets(detail::join(std::vector<std::string_view>(argv, argv + argc), " "), Syntax::words);
    ending.error = without_noted_secrets(error.what());
  } catch (...) {
    ending.error = "the scenario threw something that is not a std::exception";
  }
  ending = end_together(ending);
  if (ending.status == status_refused && is_first_rank()) print_error(program, ending.error);
  return ending.status;
}

}  // namespace lockstep::parity
