#include "support/program.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <new>

#include "lockstep/error.hpp"
#include "lockstep/parity/options.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::samples {
namespace {

std::atomic<bool> stop = false;

using Assign = std::function<void(const std::string& text)>;

void add_value(CLI::App& app, const Flag& flag, const std::string& kind, const std::string& usual,
               const Assign& assign) {
  app.add_option_function<std::string>(flag.name, assign, flag.help)->type_name(kind)->default_str(usual);
}

template <class Choice>
void add_choice(CLI::App& app, const Flag& flag, Choice* target, const std::vector<Choice>& choices) {
  std::string names;
  for (const Choice choice : choices) names.append(names.empty() ? "" : "|").append(to_string(choice));
  add_value(app, flag, names, std::string(to_string(*target)), [=](const std::string& text) {
    const auto found = std::ranges::find(choices, text, [](Choice choice) { return to_string(choice); });
    if (found == choices.end()) throw Error("the option '" + flag.name + "' takes " + names + ", not '" + text + "'");
    *target = *found;
  });
}

/// The checker's parser, unlike CLI11's, refuses overflow, "nan" and "inf", and does not read 010 as octal.
parity::Options parse_number(const Flag& flag, const parity::OptionValue& like, const std::string& text) {
  parity::Options options{{flag.name, like, flag.help, flag.minimum}};
  options.parse(flag.name, text);
  return options;
}

void add(CLI::App& app, const Flag& flag, bool* target) { app.add_flag(flag.name, *target, flag.help); }

void add(CLI::App& app, const Flag& flag, std::int64_t* target) {
  add_value(app, flag, "N", parity::option_text(*target),
            [=](const std::string& text) { *target = parse_number(flag, *target, text).integer(flag.name); });
}

void add(CLI::App& app, const Flag& flag, double* target) {
  add_value(app, flag, "NUMBER", parity::option_text(*target), [=](const std::string& text) {
    *target = parse_number(flag, *target, text).real(flag.name);
    if (*target < static_cast<double>(flag.minimum)) {
      throw Error("the option '" + flag.name + "' takes at least " + std::to_string(flag.minimum) + ", not " + text);
    }
  });
}

void add(CLI::App& app, const Flag& flag, std::string* target) {
  add_value(app, flag, "TEXT", *target, [=](const std::string& text) { *target = text; });
}

void add(CLI::App& app, const Flag& flag, Mode* target) { add_choice(app, flag, target, {Mode::eager, Mode::graph}); }

void add(CLI::App& app, const Flag& flag, Phase* target) {
  add_choice(app, flag, target, {Phase::train, Phase::eval, Phase::batch_stats});
}

void add(CLI::App& app, const Flag& flag, MatmulPrecision* target) {
  add_choice(app, flag, target, {MatmulPrecision::f32, MatmulPrecision::bf16});
}

int refuse(std::string cause) {
  std::ranges::replace_if(cause, [](unsigned char letter) { return letter < ' '; }, ' ');
  std::cerr << "error: " << cause << '\n';
  return 2;
}

}  // namespace

int run_program(int argc, const char* const* argv, const std::string& description, CommonSettings& common,
                const std::vector<Flag>& flags, const std::function<void()>& body) {
  constexpr std::int64_t most_threads = 1024;
  std::int64_t threads = 0;
  MatmulPrecision precision = MatmulPrecision::f32;
  std::vector<Flag> all{
      {"--steps", &common.steps, "training steps", 0},
      {"--batch", &common.batch, common.example + "s per batch"},
      {"--seed", &common.seed, "for the first weights and the order of the " + common.example + "s", 0},
      {"--mode", &common.mode, "both give the same bits"},
      {"--matmul-precision", &precision, "what products round their operands to"},
      {"--data", &common.data, common.data_help},
      {"--threads", &threads, "0 for all the cores that the process may use", 0}};
  all.insert(all.end(), flags.begin(), flags.end());

  CLI::App app(description);
  try {
    for (const Flag& flag : all) std::visit([&](auto* target) { add(app, flag, target); }, flag.target);
    app.parse(argc, argv);
    if (threads > most_threads) throw Error("the option '--threads' takes at most " + std::to_string(most_threads));
    set_thread_count(static_cast<int>(threads));
    const UseMatmulPrecision products(precision);
    body();
    return std::cout.flush() ? 0 : refuse("standard output cannot be written");
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const std::bad_alloc&) {
    return refuse("there is not enough memory for these sizes");
  } catch (const std::exception& error) {
    return refuse(error.what());
  }
}

void catch_stop_requests() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { stop = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

bool stop_requested() { return stop; }

void check_output_path(const std::string& path) {
  if (path.empty()) throw Error("the name of a file to write is empty");
  if (std::filesystem::is_directory(path)) throw Error(path + ": is a folder");
  if (!std::filesystem::is_directory(std::filesystem::absolute(path).parent_path())) {
    throw Error(path + ": its folder does not exist");
  }
}

}  // namespace lockstep::samples
