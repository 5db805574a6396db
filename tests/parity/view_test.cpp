#include "sides/script/view.hpp"

#include <gmock/gmock.h>

#include <fstream>

#include "lockstep/error.hpp"
#include "sides/script/process.hpp"
#include "sides/script/workspace.hpp"

namespace lockstep::parity::script {
namespace {

namespace fs = std::filesystem;

class Views : public testing::Test {
 protected:
  Views() {
    fs::create_directory(project_ / "data");
    for (const char* name : {"edited", "data/removed", "data/unread"}) std::ofstream(project_ / name) << "original";
  }

  /// The last line that a command prints in a view.
  std::string output_of(const std::shared_ptr<View>& view, const std::string& command) {
    Process process({.command = "echo $(" + command + "); false",
                     .folder = workspace_.folder() / std::to_string(++runs_),
                     .timeout_seconds = 600,
                     .carry_on = [] { return true; },
                     .working_folder = project_,
                     .view = view});
    try {
      process.next_turn({});
    } catch (const Error& error) {
      const std::string message = error.what();
      return message.substr(message.find(": ") + 2);
    }
    return "";
  }

  std::shared_ptr<View> new_view() const { return std::make_shared<View>(workspace_); }

  Workspace users_folder_;
  Workspace workspace_;
  fs::path project_ = fs::canonical(users_folder_.folder());
  int runs_ = 0;
};

TEST_F(Views, ASideFindsWhatItWasGivenAndItsReadsAreListed) {
  const auto view = new_view();
  view->put(project_ / "edited", "edited ");
  view->put(project_ / "new/file", "new ");
  view->remove(project_ / "data/removed");
  EXPECT_EQ(output_of(view, "cat edited new/file; ls data; echo added >log; tail log"), "edited new unread added");
  std::set<fs::path> read = view->files_read();
  std::erase_if(read, [&](const fs::path& file) { return !file.native().starts_with(project_.native()); });
  EXPECT_THAT(read, testing::ElementsAre(project_ / "edited", project_ / "log", project_ / "new/file"));
  EXPECT_EQ(output_of(new_view(), "cat edited data/removed; echo; ls"), "originaloriginal data edited");
}

TEST_F(Views, AnHeirGetsWhatTheOtherWroteAndRemovedButNotWhatItWasGiven) {
  const auto first = new_view();
  first->put(project_ / "edited", "edited");
  output_of(first, "mv data/removed saved");
  const auto heir = new_view();
  heir->inherit(*first);
  EXPECT_EQ(output_of(heir, "ls data; cat saved edited"), "unread originaloriginal");
}

}  // namespace
}  // namespace lockstep::parity::script
