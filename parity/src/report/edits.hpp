#pragma once

#include "diagnosis/findings.hpp"

// How the edits that reruns have tried are told.
namespace lockstep::parity {

/// For a difference of which nothing is known but its edits.
Cause cause_of(const std::vector<SourceEdit>& edits);
/// With the sentence that says what was tried.
void add_edits(const std::vector<SourceEdit>& edits, Cause& cause);

/// `-` marks what the right has, `+` what the left has in its place, and a space says where.
struct DiffLine {
  char mark;
  std::string text;
};
std::vector<DiffLine> diff_lines(const Cause& cause, std::size_t most);

/// What a cause shows beside its edits, so that no line is quoted twice.
struct CauseLayout {
  bool own_lines;
  bool source;
  bool values;
};
CauseLayout layout_of(const Report& report, const Cause& cause);

/// The lines that are shown while the reruns go on.
/// For both sides of a check, in bytes.
std::string status_of_room(double disk, double memory);
std::string status_of_second_look(std::int64_t step);
std::string status_before_reruns(const Report& report, std::size_t edits);
std::string status_of_rerun(std::int64_t rerun, std::int64_t most, std::size_t candidates);

}  // namespace lockstep::parity
