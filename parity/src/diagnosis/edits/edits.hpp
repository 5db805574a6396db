#pragma once

#include <deque>
#include <set>

#include "diagnosis/edits/hunks.hpp"
#include "diagnosis/edits/minimise.hpp"
#include "diagnosis/findings.hpp"
#include "sides/script/version.hpp"

namespace lockstep::parity::script {

using Paths = std::set<std::filesystem::path>;

std::set<std::string_view> names_in(std::string_view text);

/// What was changed between two versions of one program: lines of the text files that they have read, arguments and
/// environment variables. Edits are known by their numbers. Applying one gives the right the left's form of it.
class Edits {
 public:
  /// The versions must outlive it. There are no edits if their scripts were written apart.
  Edits(const Both<const Version*>& versions, const Both<Paths>& read, bool with_arguments);

  std::size_t size() const { return edits_.size(); }
  const SourceEdit& operator[](std::size_t number) const { return edits_[number].shown; }
  /// From the coarsest to the finest, three ways to group them: by the names and lines that they bring in together, by
  /// hunk, and one by one. A line that has moved is never parted from itself.
  Groupings groupings() const;

  Version applied(const EditSet& numbers) const;
  /// For `git apply` in the right's folder. It brings along the files of the left's that a run with it has `read`.
  std::string patch(const EditSet& numbers, const Paths& read) const;

 private:
  struct FilePair {
    Both<std::filesystem::path> paths;
    Both<std::string> texts;
    Both<TextLines> lines;
  };
  struct Entry {
    SourceEdit shown;
    /// For lines: their file, and the hunk that they are a part of. Otherwise the argument's or variable's name.
    const FilePair* file = nullptr;
    Hunk lines;
    std::size_t hunk = 0;
    std::string name;
  };

  bool add_file(const Both<std::filesystem::path>& paths, bool must_be_related);
  void pair_files(Both<Paths> read);
  void add_words(EditKind kind, const Both<const std::vector<CommandArgument>*>& words);
  bool only_names_paired_files(const Both<std::string>& texts) const;
  void join_moved_lines(Partition& partition) const;
  void join_by_names(Partition& partition) const;

  Both<const Version*> versions_;
  std::deque<FilePair> files_;
  std::vector<Entry> edits_;
  /// The left's files that the right lacks, where the right would have them.
  std::map<std::filesystem::path, std::string> lacking_;
};

}  // namespace lockstep::parity::script
