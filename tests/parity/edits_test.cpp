#include "diagnosis/edits/edits.hpp"

#include <gmock/gmock.h>

#include <random>

namespace lockstep::parity::script {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

struct Searched {
  Minimal found;
  int reruns = 0;
};

/// Five turns agree, but for each fault's from its own on. A fault is gone once its edit is applied.
Searched search_edits(std::size_t count, const std::map<std::size_t, std::int64_t>& faults, int most = 100,
                      const std::function<bool(const EditSet&)>& crashes = nullptr, const Leads& leads = {}) {
  Groupings groupings(3);
  for (std::size_t edit = 0; edit < count; ++edit) {
    for (auto& level : groupings) level.push_back({edit});
  }
  const auto first_apart = [&](const EditSet& applied) {
    std::int64_t first = 6;
    for (const auto& [edit, turn] : faults) first = applied.contains(edit) ? first : std::min(first, turn);
    return first;
  };
  Searched searched;
  searched.found =
      minimise(groupings, leads, first_apart({}), [&](const EditSet& applied, std::int64_t turns, std::size_t) {
        if (searched.reruns == most) throw OutOfReruns();
        ++searched.reruns;
        if (crashes && crashes(applied)) return RerunOutcome{.crashed = true};
        const std::int64_t asked = turns == 0 ? 5 : turns;
        return RerunOutcome{std::min(first_apart(applied) - 1, asked), first_apart(applied) > asked};
      });
  return searched;
}

TEST(Minimise, FindsOneFaultAmong200WhereverItIsWithin12Reruns) {
  for (std::size_t fault = 0; fault <= 200; ++fault) {
    const auto [found, reruns] = search_edits(201, {{fault, 2}});
    ASSERT_THAT(found.causes, ElementsAre(EditSet{fault}));
    ASSERT_TRUE(found.passes);
    ASSERT_LE(reruns, 12) << fault;
  }
}

TEST(Minimise, LeavesOutOneLeadAtATimeWhereTheReplayHasSeenSeveralFaults) {
  const auto [found, reruns] = search_edits(40, {{3, 1}, {17, 1}, {30, 1}}, 100, nullptr, {{3, 9, 17, 30}, 3});
  EXPECT_THAT(found.causes, UnorderedElementsAre(EditSet{3}, EditSet{17}, EditSet{30}));
  EXPECT_TRUE(found.passes);
  // All four, without each of the last three in turn, and then without each of the three that are left.
  EXPECT_EQ(reruns, 7);
}

TEST(Minimise, FindsAFaultThatTheReplayHasMissedBesideThoseThatItHasSeen) {
  const auto [found, reruns] = search_edits(40, {{3, 1}, {17, 1}, {30, 1}}, 100, nullptr, {{3, 17}, 2});
  EXPECT_THAT(found.causes, UnorderedElementsAre(EditSet{3}, EditSet{17}, EditSet{30}));
}

TEST(Minimise, FindsTwoFaultsAmong200Within20Reruns) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    const std::size_t one = random() % 202;
    const std::size_t other = (one + 1 + random() % 201) % 202;
    const auto [found, reruns] = search_edits(202, {{one, 1}, {other, 1 + round % 3}}, 20);
    ASSERT_THAT(found.causes, UnorderedElementsAre(EditSet{one}, EditSet{other})) << round;
    ASSERT_TRUE(found.passes) << round;
  }
}

TEST(Minimise, AnEditWithoutWhichTheRunCrashesIsPartOfTheCause) {
  const auto crashes = [](const EditSet& applied) { return applied.contains(11) && !applied.contains(3); };
  EXPECT_THAT(search_edits(16, {{11, 1}}, 100, crashes).found.causes, ElementsAre(EditSet{3, 11}));
}

TEST(Minimise, ConfirmsNothingWhereNoEditHelpsOrTheRerunsRunOut) {
  const Minimal helpless = search_edits(8, {{99, 1}}).found;
  EXPECT_TRUE(helpless.causes.empty() && helpless.candidates.empty());
  const Minimal cut_short = search_edits(64, {{5, 1}}, 3).found;
  EXPECT_TRUE(cut_short.causes.empty());
  EXPECT_THAT(cut_short.candidates, testing::AllOf(testing::Contains(5), testing::SizeIs(8)));
}

TEST(Hunks, AllTheirPartsTogetherMakeTheLeftTextOfTheRight) {
  std::mt19937 random(3);
  const std::array<std::string, 6> stock{"x = f(a,\n", "      b)\n", "x = g(a)\n", "\n", "  y = 1\r\n", "y = 2\n"};
  for (int round = 0; round < 300; ++round) {
    Both<std::string> texts;
    for (const Which side : both_sides) {
      for (auto count = random() % 12; count > 0; --count) texts[side] += stock.at(random() % stock.size());
      if (random() % 4 == 0) texts[side] += "end";
    }
    const Both<TextLines> lines{split_lines(texts.left), split_lines(texts.right)};
    std::vector<Hunk> parts;
    for (const Hunk& hunk : hunks_between(lines)) std::ranges::copy(parts_of(hunk, lines), std::back_inserter(parts));
    ASSERT_EQ(with_left_lines(lines, parts), texts.left);
  }
}

TEST(Hunks, APatchHasContextAndMarksAMissingLastLineBreak) {
  EXPECT_EQ(unified_diff("a b.py", "1\n2\n3\n4\n5", "1\n2\n3\n4\nfive\n"),
            "--- a/a b.py\t\n+++ b/a b.py\t\n@@ -2,4 +2,4 @@\n 2\n 3\n 4\n-5\n\\ No newline at end of file\n+five\n");
}

TEST(Command, IsTakenApartIntoWhatCanBeExchanged) {
  const Command command = parse_command(
      "cd new && A=1 B='x y' torchrun --nproc-per-node 2 train.py data --lr -0.1 --sizes 4 8 depth=3 --fast 2>&1 | tee "
      "log",
      "python3", "");
  const auto texts = [](const std::vector<CommandArgument>& words) {
    std::vector<std::string> all(words.size());
    std::ranges::transform(words, all.begin(), &CommandArgument::text);
    return all;
  };
  EXPECT_EQ(command.folder, "new");
  EXPECT_EQ(command.script_file, "train.py");
  EXPECT_THAT(texts(command.variables), ElementsAre("A=1", "B='x y'"));
  EXPECT_THAT(texts(command.arguments), ElementsAre("data", "--lr -0.1", "--sizes 4 8", "depth=3", "--fast"));
  EXPECT_EQ(command.rest, "2>&1 | tee log");
  EXPECT_THAT(words_of(parse_command("train.py --x", "my python", "").text()),
              ElementsAre("my python", "train.py", "--x"));
}

TEST(Commands, KeepSubstitutionsAndDescriptorsWhole) {
  const Command command =
      parse_command("N=$(ls | wc -l) a.py --n $((1 + (2))) --d `date +%s` ${X:-a b} 13<log", "p", "");
  EXPECT_THAT(words_of(command.text()), ElementsAre("N=$(ls | wc -l)", "p", "a.py", "--n", "$((1 + (2)))", "--d",
                                                    "`date +%s`", "${X:-a b}", "13<", "log"));
}

}  // namespace
}  // namespace lockstep::parity::script
