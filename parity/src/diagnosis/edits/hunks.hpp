#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trace/turn.hpp"

// The differences between two texts, and patches.
namespace lockstep::parity::script {

/// Each with its line break, if it has one. They point into the text.
using TextLines = std::vector<std::string_view>;
TextLines split_lines(std::string_view text);

/// Lines from `first`, which counts from 0.
struct LineRange {
  std::size_t first = 0;
  std::size_t count = 0;

  std::size_t end() const { return first + count; }
};

/// Lines that stand in each other's place. One side may have none.
using Hunk = Both<LineRange>;

std::vector<Hunk> hunks_between(const Both<TextLines>& texts);

/// The smallest parts of a hunk that can be applied alone: each line with the one that it is most like, but never half
/// a bracket, or a block without its head.
std::vector<Hunk> parts_of(const Hunk& hunk, const Both<TextLines>& texts);

/// Whether one text is a version of the other, rather than written apart.
bool are_related(const Both<TextLines>& texts);

std::string text_of(const TextLines& lines, LineRange range);
/// The right text with the left's lines in these hunks, which are in order.
std::string with_left_lines(const Both<TextLines>& texts, const std::vector<Hunk>& hunks);

/// The unified diff that makes `after` of `before`, for `git apply`. Without `before` it makes the file.
std::string unified_diff(const std::string& name, const std::optional<std::string>& before, const std::string& after);

}  // namespace lockstep::parity::script
