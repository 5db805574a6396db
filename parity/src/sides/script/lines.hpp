#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "sides/script/step.hpp"

// An op shows a difference, but often another line holds it: the one that made a layer, or gave a constant its value.
namespace lockstep::parity::script {

/// The lines of a script's own files that hold code.
class Outline {
 public:
  struct Line {
    /// Without spaces and comments.
    std::string text;
    std::set<std::string> reads;
    std::set<std::string> assigns;
    /// The functions and classes around it.
    std::set<std::string> inside;
    /// The first line of its statement.
    int statement = 0;
  };

  void add(const Json& sources);
  const std::map<Source, Line>& lines() const { return lines_; }
  /// Empty for an unknown line.
  std::string_view text_of(const Source& source) const;

 private:
  std::map<Source, Line> lines_;
};

/// Where to look for the line that holds a difference.
struct Leads {
  /// Those that could, the likeliest first.
  Both<Lines> lines;
  /// Words that such a line would have in it.
  std::vector<std::string> words;
  /// Whether the difference may lie in code that the trace does not show, such as a data set's in a worker.
  bool in_unseen_code = false;
  /// Whether it may lie in a value that those lines only use.
  bool follows_names = true;
};

struct Blame {
  Both<Source> sources;
  /// The line to look at first. It is one that the other script lacks, if any such leads to the difference.
  Source first;
  bool is_changed = false;
};

/// Two scripts' texts, with the lines that only one has.
class LineFinder {
 public:
  LineFinder(const Outline& left, const Outline& right);

  bool is_changed(Which side, const Source& source) const { return changed_[side].contains(source); }
  /// The right's line that stands in the place of one of the left's; any other line itself.
  Source on_right(const Source& source) const;
  /// The other script's only line with the same text, wherever it stands; else nothing.
  Source twin_of(Which side, const Source& source) const;
  /// Follows the leads back through the names that their lines read, to the nearest changed line.
  Blame blame(const Leads& leads, Which preferred = Which::right) const;

 private:
  /// The cost of reaching each line; lower is likelier.
  std::map<Source, int> distances(Which side, const Leads& leads) const;

  Both<const Outline*> outlines_;
  Both<std::set<Source>> changed_;
  std::map<Source, Source> replaced_;
  /// The left's lines that the right replaces one for one.
  std::set<Source> edited_;
};

}  // namespace lockstep::parity::script
