// Prints how well the checker finds planted faults, and whether it cries wolf.

#include <charconv>
#include <iostream>
#include <map>
#include <span>

#include "faults/exam/scoring.hpp"
#include "lockstep/threads.hpp"

namespace {

using namespace lockstep;
using namespace lockstep::faults;

using Arguments = std::map<std::string_view, int>;

constexpr int not_given = -1;

Arguments parse(std::span<char*> words) {
  Arguments arguments{{"--faults", 300}, {"--pairs", 300},       {"--seed", 1},        {"--held-out", 0},
                      {"--loops", 0},    {"--fault", not_given}, {"--pair", not_given}};
  for (std::size_t index = 0; index < words.size(); index += 2) {
    const auto argument = arguments.find(words[index]);
    const std::string_view value = index + 1 < words.size() ? words[index + 1] : "";
    if (argument == arguments.end() || value.empty() ||
        value.find_first_not_of("0123456789") != std::string_view::npos ||
        std::from_chars(value.data(), value.data() + value.size(), argument->second).ec != std::errc{}) {
      throw Error(
          "usage: fault-rates [--held-out 1 | --loops 1] [--faults N] [--pairs N] [--seed FIRST] | --fault SEED | "
          "--pair SEED");
    }
  }
  return arguments;
}

parity::Report show(const Trial& trial) {
  std::cout << to_string(trial) << '\n';
  parity::Report report = run_checker(trial);
  std::cout << report << '\n';
  return report;
}

Results run(const Arguments& arguments) {
  Results results;
  const Specimens models = arguments.at("--loops") != 0      ? looping_specimens()
                           : arguments.at("--held-out") != 0 ? held_out_specimens()
                                                             : specimens();
  if (const int fault = arguments.at("--fault"); fault != not_given) {
    const FaultTrial drawn = draw_faults(fault, models);
    score_faults(fault, drawn, show(drawn.trial), results);
  } else if (const int pair = arguments.at("--pair"); pair != not_given) {
    const Trial trial = draw_correct_pair(pair, models);
    score_correct_pair(pair, trial, show(trial), results);
  } else {
    results = examine(arguments.at("--faults"), arguments.at("--pairs"), arguments.at("--seed"), models);
  }
  return results;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    set_thread_count(1);
    const Results results = run(parse(std::span(argv, argc).subspan(1)));
    std::cout << to_string(results);
    return results.passed() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
