#include "report/source.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "report/secrets.hpp"

namespace lockstep::parity {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t largest_source_bytes = std::uintmax_t{16} << 20;

bool is_source(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error) && fs::file_size(path, error) <= largest_source_bytes;
}

fs::path find_source(const fs::path& name) {
  if (is_source(name)) return name;
  std::error_code error;
  fs::path folder = fs::read_symlink("/proc/self/exe", error);
  while (folder.has_relative_path()) {
    folder = folder.parent_path();
    if (is_source(folder / name)) return folder / name;
  }
  return {};
}

void remove_indentation(std::vector<SourceLine>& lines) {
  std::size_t common = std::string::npos;
  for (const SourceLine& line : lines) common = std::min(common, line.text.find_first_not_of(' '));
  for (SourceLine& line : lines) line.text.erase(0, common);
}

}  // namespace

std::vector<SourceLine> read_source(std::string_view place, int around, const SideSummary& side) {
  const std::size_t colon = place.rfind(':');
  if (colon == std::string_view::npos) return {};
  int wanted = 0;
  std::from_chars(place.data() + colon + 1, place.data() + place.size(), wanted);

  const std::string name(place.substr(0, colon));
  std::string whole = side.files.contains(name) ? side.files.at(name) : "";
  if (whole.empty()) std::getline(std::ifstream(find_source(name)), whole, '\0');
  std::istringstream file(without_secrets(whole, Syntax::code));
  std::vector<SourceLine> lines;
  std::string line;
  for (std::int64_t number = 1; number - around <= wanted && std::getline(file, line); ++number) {
    if (number + around < wanted) continue;
    std::ranges::replace(line, '\t', ' ');
    line.erase(line.find_last_not_of(" \r") + 1);
    lines.push_back({number, line, number == wanted});
  }
  if (std::ranges::none_of(lines, &SourceLine::named)) return {};
  remove_indentation(lines);
  return lines;
}

const SideSummary& side_of_source(const Report& report, const Cause& cause) {
  return cause.source == cause.left_source && cause.source != cause.right_source ? report.left : report.right;
}

const SideSummary& side_of_source(const Report& report, const HealthFinding& finding) {
  return finding.side == "left" ? report.left : report.right;
}

}  // namespace lockstep::parity
