#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "command_line/request.hpp"

namespace lockstep::parity {

/// What a command has to say. It prints nothing itself.
struct Outcome {
  bool passed = true;
  std::string text;
  // The contents of the files that the request names.
  std::string json;
  std::string html;
  std::string graph;
  std::string patch;
};

Outcome execute(std::string_view command, const Request& request, const std::vector<Scenario>& scenarios,
                const Progress& progress, bool colour);

}  // namespace lockstep::parity
