#include "command_line/request.hpp"

#include <charconv>
#include <limits>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

using detail::text;
using Count = Argument::Count;
using Value = const std::string&;

template <class Number>
Number number_between(Value value, Number least, Number most) {
  Number number{};
  const char* const end = value.data() + value.size();
  const auto [stop, error] = std::from_chars(value.data(), end, number);
  if (error == std::errc{} && stop == end && number >= least && number <= most) return number;
  throw Error(text(std::is_integral_v<Number> ? "a whole number" : "a number", " from ", least, " to ", most));
}

template <class Choice>
Choice either(Value value, Choice first, Choice second) {
  if (value == to_string(first)) return first;
  if (value == to_string(second)) return second;
  throw Error(text(first, " or ", second));
}

template <class Place>
std::function<void(Value)> into(Place& place) {
  return [&place](Value value) { place = value; };
}

void add_pair(std::vector<std::pair<std::string, std::string>>& pairs, Value pair, const char* form) {
  const std::size_t equals = pair.find('=');
  if (equals == std::string::npos || equals == 0) throw Error(form);
  pairs.emplace_back(pair.substr(0, equals), pair.substr(equals + 1));
}

void add_groups(std::vector<std::string>& groups, std::string_view list) {
  for (std::size_t start = 0; start <= list.size(); start += groups.back().size() + 1) {
    groups.emplace_back(list.substr(start, list.find(',', start) - start));
    if (groups.back().empty()) throw Error("groups with commas between them, such as loss,grad,state");
  }
}

Argument threads(Request& request) {
  return {"--threads", "N", "Threads for the kernels (default: the cores that the process may use)",
          [&](Value value) { request.threads = number_between(value, 1, 1024); }};
}

Argument require(std::vector<std::string>& groups) {
  return {"--require", "GROUPS", "Status 2 unless these groups were compared, such as loss,grad,state",
          [&](Value value) { add_groups(groups, value); }, Count::repeated};
}

Argument ignore(std::vector<std::string>& patterns) {
  return {"--ignore", "PATTERN", "Names to leave out, with * for any text; may repeat",
          [&](Value value) { patterns.push_back(value); }, Count::repeated};
}

Argument json(Request& request) {
  return {"--json", "FILE", "Write the result as JSON; with -, standard output holds nothing else", into(request.json)};
}

Argument html(Request& request) {
  return {"--html", "FILE", "Write the report as one self-contained page", into(request.html)};
}

Argument from(Request& request) {
  return {"--from", "CHECKPOINT", "Start from a checkpoint's state", into(request.check.checkpoint)};
}

/// What run, record and bench share, followed by `more`.
std::vector<Argument> running(Request& request, Mode default_mode, std::initializer_list<Argument> more) {
  CheckOptions& check = request.check;
  std::vector<Argument> arguments{
      {"SCENARIO", "", "One of those that `list` shows", into(request.scenario), Count::required},
      {"--steps", "N", "How many steps",
       [&](Value value) { check.steps = number_between<std::int64_t>(value, 1, 1'000'000'000); }},
      {"--seed", "N", "Of the weights, the data and the random draws (default: 0)",
       [&](Value value) {
         check.seed = number_between<std::uint64_t>(value, 0, std::numeric_limits<std::uint64_t>::max());
       }},
      threads(request),
      {"--set", "KEY=VALUE", "A scenario's option; may repeat",
       [&](Value value) { add_pair(check.set, value, "KEY=VALUE"); }, Count::repeated},
      {"--data", "PATH", "Your own images, or `synthetic` for generated ones", into(check.data)},
      {"--mode", "eager|graph", text("Of the left, or only, side (default: ", default_mode, ")"),
       [&](Value value) { request.mode = either(value, Mode::eager, Mode::graph); }},
      {"--dtype", "f32|f64", "Of the left, or only, side (default: f32)",
       [&](Value value) { request.dtype = either(value, DType::f32, DType::f64); }},
      {"--kernels", "lockstep|onednn", "Whose kernels do the left side's convolutions and matmuls (default: lockstep)",
       [&](Value value) { request.kernels = either(value, Kernels::lockstep, Kernels::onednn); }},
      {"--matmul-precision", "f32|bf16", "What the left side rounds the operands of its products to (default: f32)",
       [&](Value value) { request.matmul_precision = either(value, MatmulPrecision::f32, MatmulPrecision::bf16); }}};
  arguments.insert(arguments.end(), more);
  return arguments;
}

std::string examples(const std::string& program, std::initializer_list<std::string_view> commands) {
  std::string lines = "Examples:";
  for (const std::string_view command : commands) lines += text("\n  ", program, ' ', command);
  return lines;
}

Subcommand run_command(const std::string& program, Request& request) {
  const Argument against{"--against", "SIDE",
                         "The right side: eager, graph (default), reference (eager f64), onednn (its kernels), f32 "
                         "(its products), a record's folder, or under mpirun single (one process)",
                         into(request.against)};
  const Argument rename{"--rename", "FROM=TO", "Compare a layer, variable or loss under another path; may repeat",
                        [&](Value value) { add_pair(request.check.rename, value, "FROM=TO"); }, Count::repeated};
  return {"run", "Run two sides in lockstep and report",
          running(request, Mode::eager,
                  {against, from(request), ignore(request.check.ignore), rename, require(request.check.require),
                   json(request), html(request)}),
          examples(program, {"run SCENARIO --steps 50 --html report.html", "run SCENARIO --against reference",
                             "run SCENARIO --against runs/torch --require loss,grad,state --json -"})};
}

Subcommand record_command(const std::string& program, Request& request) {
  const Argument out{"--out", "DIR", "A folder that holds no record yet", into(request.out), Count::required};
  return {"record", "Run one side and write a record",
          running(request, Mode::eager, {out, from(request), json(request)}),
          examples(program, {"record SCENARIO --mode graph --steps 10 --out runs/graph"})};
}

Subcommand compare_command(const std::string& program, Request& request) {
  CompareOptions& compare = request.compare;
  return {"compare",
          "Compare two records, from any framework",
          {{"LEFT", "", "A record's folder", into(request.left_record), Count::required},
           {"RIGHT", "", "Another record's folder", into(request.right_record), Count::required},
           {"--noise", "DIR", "A record of the same steps in f64, to measure rounding by", into(compare.noise)},
           ignore(compare.ignore),
           {"--strict", "", "Diverge if a following run had other batches or first weights of its own",
            [&](Value) { compare.strict = true; }},
           require(compare.require),
           threads(request),
           json(request),
           html(request)},
          examples(program, {"compare runs/torch runs/jax --noise runs/torch-f64 --ignore 'opt/*'"})};
}

std::filesystem::path some_path(Value value) {
  if (value.empty()) throw Error("a path");
  return value;
}

std::function<void(Value)> revision(std::string& place) {
  return [&place](Value value) {
    if (value.empty()) throw Error("a git revision");
    place = value;
  };
}

void set_skips(ScriptOptions& options, Value skips) {
  const std::size_t comma = skips.find(',');
  if (comma == std::string::npos) throw Error("two numbers of steps, such as 3,0");
  options.skip_left = number_between<std::int64_t>(skips.substr(0, comma), 0, 1'000'000'000);
  options.skip_right = number_between<std::int64_t>(skips.substr(comma + 1), 0, 1'000'000'000);
}

/// What check and capture share, between their own arguments.
std::vector<Argument> of_scripts(ScriptOptions& scripts, std::vector<Argument> first,
                                 std::initializer_list<Argument> more) {
  first.insert(first.end(),
               {{"--steps", "N", "How often each optimizer is to update (default: 5)",
                 [&](Value value) { scripts.steps = number_between<std::int64_t>(value, 1, 1'000'000'000); }},
                {"--watch", "N|all", "How many more steps to watch (default: 200 or 60 seconds; none with --steps)",
                 [&](Value value) {
                   scripts.watch = value == "all" ? ScriptOptions::watch_all
                                                  : number_between<std::int64_t>(value, 0, 1'000'000'000);
                 }},
                {"--timeout", "SECONDS", "How long a step may take (default: 600)",
                 [&](Value value) { scripts.timeout_seconds = number_between(value, 0.001, 1e7); }},
                {"--seed", "N", "For scripts that set none (default: 0)",
                 [&](Value value) {
                   scripts.seed = number_between<std::uint64_t>(value, 0, std::numeric_limits<std::uint64_t>::max());
                 }},
                {"--python", "PROGRAM", "Runs a side that is a .py file, and replays a capture (default: python3)",
                 into(scripts.python)},
                {"--writable", "PATH", "Let scripts really write below this path; may repeat",
                 [&](Value value) { scripts.writable.emplace_back(some_path(value)); }, Count::repeated}});
  first.insert(first.end(), more);
  return first;
}

Subcommand check_command(const std::string& program, Request& request) {
  ScriptOptions& scripts = request.scripts;
  const Argument left{"LEFT", "", "A .py file, a whole command in quotes, or a capture", into(request.left_script),
                      Count::required};
  const Argument right{"RIGHT", "",
                       "Another; without it, LEFT is checked against its eager self and finite differences",
                       into(request.right_script)};
  const std::vector<Argument> arguments = of_scripts(
      scripts, {left, right},
      {{"--skip", "LEFT,RIGHT", "Steps that each side first takes unjudged",
        [&](Value value) { set_skips(scripts, value); }},
       {"--replay-on", "DEVICE", "Where PyTorch replays in f64 (default: cpu)", into(scripts.replay_on)},
       {"--keep", "DIR", "Leave the files that the sides wrote in DIR/left and DIR/right",
        [&](Value value) { scripts.keep = some_path(value); }},
       {"--left-dir", "DIR", "Where the left side runs", [&](Value value) { scripts.left_folder = some_path(value); }},
       {"--right-dir", "DIR", "Where the right side runs",
        [&](Value value) { scripts.right_folder = some_path(value); }},
       {"--left-rev", "REV", "The git revision whose tracked files the left side sees",
        revision(scripts.left_revision)},
       {"--right-rev", "REV", "The same for the right side", revision(scripts.right_revision)},
       {"--reruns", "N", "The most reruns to spend on finding the edit; 0 for none (default: 20)",
        [&](Value value) { scripts.reruns = number_between<std::int64_t>(value, 0, 1'000'000); }},
       {"--patch", "FILE", "Write the confirmed edits as a patch for the right side", into(request.patch)},
       ignore(scripts.ignore),
       require(scripts.require),
       json(request),
       html(request)});
  return {
      "check", "Check unedited Python scripts against each other, or one against itself", arguments,
      examples(program, {"check train.py --left-rev v1.4 --patch fix.patch", "check old.py new.py --html report.html",
                         "check train.py", "check train.py \"torchrun --nproc-per-node 2 train.py\""})};
}

Subcommand capture_command(const std::string& program, Request& request) {
  const Argument side{"SIDE", "", "A .py file, or a whole command in quotes", into(request.left_script),
                      Count::required};
  const Argument out{"--out", "DIR", "A new folder; all machines of one job may share it",
                     [&](Value value) { request.out = some_path(value); }, Count::required};
  const Argument skip{"--skip", "N", "Steps that it first takes unjudged", [&](Value value) {
                        request.scripts.skip_left = number_between<std::int64_t>(value, 0, 1'000'000'000);
                      }};
  return {"capture", "Save a script's steps, to check them later or on another machine",
          of_scripts(request.scripts, {side, out}, {skip, json(request)}),
          examples(program,
                   {"capture train.py --out gpu.capture --steps 3", "check gpu.capture \"train.py --device cpu\""})};
}

Subcommand bench_command(const std::string& program, Request& request) {
  BenchOptions& bench = request.bench;
  const Argument seconds{"--seconds", "S", "How long to time for, without --steps (default: 3)",
                         [&](Value value) { bench.seconds = number_between(value, 0.001, 86400.0); }};
  const Argument profile{"--profile", "", "Also time each layer and op", [&](Value) { bench.profile = true; }};
  const Argument graph{"--dump-graph", "FILE", "Write the graph before and after its passes", into(request.graph)};
  return {"bench", "Time the step, with the data already in memory",
          running(request, Mode::graph, {seconds, profile, graph, json(request)}),
          examples(program, {"bench SCENARIO --threads 2 --json -", "bench SCENARIO --mode eager --profile"})};
}

}  // namespace

Grammar make_grammar(const std::string& program, Request& request) {
  return {.program = program,
          .description = "Checks step by step that two training runs agree, or names the line that made them differ.",
          .version = "Lockstep " LOCKSTEP_VERSION,
          .footer = examples(program, {"check old.py new.py", "list", "run SCENARIO --steps 50 --html report.html",
                                       "record SCENARIO --mode graph --out runs/graph", "compare runs/graph runs/torch",
                                       "bench SCENARIO --profile", "run --help"}) +
                    "\n\nExit status: 0 identical or apart by rounding, 1 diverged, 2 wrong usage or input.",
          .commands = {{"list",
                        "Show the scenarios, with their options and defaults",
                        {json(request)},
                        examples(program, {"list --json -"})},
                       check_command(program, request),
                       capture_command(program, request),
                       run_command(program, request),
                       record_command(program, request),
                       compare_command(program, request),
                       bench_command(program, request),
                       {"ops",
                        "Check every op: eager against graph, f32 against f64, gradients to the third order",
                        {threads(request), json(request)},
                        examples(program, {"ops --threads 1"})}}};
}

}  // namespace lockstep::parity
