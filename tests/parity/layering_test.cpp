#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

namespace lockstep::parity {
namespace {

TEST(Layering, NoFolderOfTheCheckerIncludesOneAboveItAndTheEngineKnowsNoOp) {
  const std::map<std::string, int> levels{{"options", 0},     {"private_files", 0}, {"trace", 0},     {"sides", 1},
                                          {"compare", 2},     {"pairing", 3},       {"diagnosis", 4}, {"check", 5},
                                          {"bench", 6},       {"ops", 6},           {"report", 7},    {"api", 8},
                                          {"command_line", 9}};
  const std::filesystem::path root = "parity/src";
  int includes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (!entry.is_regular_file()) continue;
    const int level = levels.at(*entry.path().lexically_relative(root).begin());
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      if (!line.starts_with("#include \"")) continue;
      ++includes;
      const std::string header = line.substr(line.find('"') + 1);
      const std::string folder = header.substr(0, header.find('/'));
      const bool knows_ops = header.starts_with("lockstep/ops") || header.starts_with("lockstep/detail/op.hpp") ||
                             header.starts_with("lockstep/detail/executor.hpp");
      EXPECT_TRUE(folder == "lockstep" || levels.at(folder) <= level) << entry.path() << ": " << line;
      EXPECT_FALSE(level == levels.at("sides") && folder == "options") << entry.path() << ": " << line;
      EXPECT_FALSE(knows_ops && level != levels.at("sides") && level < levels.at("check"))
          << entry.path() << ": " << line;
    }
  }
  EXPECT_GT(includes, 100);
}

}  // namespace
}  // namespace lockstep::parity
