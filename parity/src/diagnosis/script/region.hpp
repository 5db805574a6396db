#pragma once

#include "diagnosis/script/excerpt.hpp"
#include "diagnosis/script/landmarks.hpp"

namespace lockstep::parity::script {

/// What two sides have in common if they run the same code: a built-in layer, or a line's text.
std::string shared_name(const Node& node);

/// Keeps only such nodes, if there are any.
void prefer(std::vector<int>& nodes, const std::function<bool(int)>& is_likely);

/// The ops between the landmarks that agree and those that do not, and what their rows say of each. Nodes are known by
/// their numbers in the excerpt.
class Region {
 public:
  /// The pair must outlive it.
  explicit Region(const OutputPair& pair);

  const Landmarks& marks() const { return marks_; }
  Excerpt& excerpt() { return excerpt_; }
  /// False if the excerpt could not be replayed.
  bool has_rows() const { return !rows_.empty(); }

  Which side_of(int node) const;
  bool is_own_code(int node) const;
  /// Whether the other side has the very same tensor.
  bool has_twin(int node) const;
  /// Whether it makes floats of its own, or picks them from an op that has made several tensors.
  bool computes(int node) const;
  /// Rows can be right and yet in the wrong place, so nothing vouches for what moves them, or for indexes and masks.
  std::vector<int> suspects(Which side) const;
  bool parts_in_shared_code() const;
  /// The first ops whose rows differ, and all that only this side runs and that may be at fault. Where the rows part in
  /// code that both sides have, nothing after it is.
  std::vector<int> to_blame(Which side) const;
  /// Its own, or its caller's if the function has given the right rows when it was called from elsewhere.
  Source line(int node) const;

 private:
  void look_at_rows();
  /// Whether it has its inputs' elements, each equally often, as after joining, flipping or repeating them.
  bool rearranges(int node) const;
  void find_agreeing_ops();
  /// Where both sides take the same batch, a tensor's sums show it in any layout, and inside a fused op too.
  void add_those_with_other_layouts(Which side, std::vector<Value>& agreeing) const;
  /// The first ops in a row of one piece of code whose rows differ.
  std::vector<int> first_apart(Which side) const;
  /// Whether it joins rows as they are, after an op whose rows differ already.
  bool only_collects(int node, int first) const;

  const OutputPair& pair_;
  Landmarks marks_;
  Excerpt excerpt_;
  Both<std::set<std::string>> code_;
  Both<std::vector<int>> nodes_;
  std::map<int, Rows> rows_;
  /// Data, and views of it.
  std::vector<bool> is_given_;
  /// Whether it has, or has gone into, rows that the other side has too.
  std::vector<bool> is_vouched_;
  /// Whether that is so of a whole tensor, in which no row can have been picked wrongly.
  std::vector<bool> is_cleared_;
  /// Ops of the large side that pass agreeing rows on. They may still spoil the padding beside them.
  std::set<int> passing_on_;
  /// The lines of the ops that are vouched for, in code that only one side has.
  std::set<Lines> agreeing_calls_;
};

}  // namespace lockstep::parity::script
