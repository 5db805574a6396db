#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "bench/bench.hpp"
#include "command_line/grammar.hpp"
#include "lockstep/parity/scripts.hpp"

namespace lockstep::parity {

/// In place of a file's name, standard output.
inline constexpr std::string_view standard_output = "-";

/// What the arguments ask for.
struct Request {
  std::string scenario;
  /// Its sides are settled by the command, from `mode`, `dtype`, `kernels`, `matmul_precision` and `against`.
  CheckOptions check;
  std::optional<Mode> mode;
  DType dtype = DType::f32;
  Kernels kernels = Kernels::lockstep;
  MatmulPrecision matmul_precision = MatmulPrecision::f32;
  std::string against = "graph";
  std::optional<int> threads;

  std::filesystem::path out;
  std::filesystem::path left_record;
  std::filesystem::path right_record;
  CompareOptions compare;
  std::string left_script;
  std::string right_script;
  ScriptOptions scripts;
  BenchOptions bench;

  // The files to write; empty if not asked for.
  std::string json;
  std::string html;
  std::string graph;
  std::string patch;
};

/// All commands and flags. Parsing by it fills `request`, which must outlive it.
Grammar make_grammar(const std::string& program, Request& request);

}  // namespace lockstep::parity
