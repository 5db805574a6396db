#pragma once

#include "compare/comparison.hpp"

namespace lockstep::parity {

/// Gathers the steps of a check into a report's numbers: the verdict, the groups, the first divergence, the curves and
/// the map. Apart from the losses, its memory is bounded.
class History {
 public:
  /// `required` names groups for which it is an error if they are never compared.
  explicit History(const std::vector<std::string>& required);

  /// Without one, tensors are in the order of their keys.
  void set_order(FlowOrder order) { order_ = std::move(order); }
  /// A step that is not `judged` enters only the curves and the map.
  void add(const StepPair& step, const Both<Values>& curves, const Comparison& comparison, bool judged);

  /// For what has followed the last step's update, and belongs to that step.
  void amend(const StepPair& step, const Comparison& comparison) { add_verdicts(step, comparison); }

  bool empty() const { return report_.steps == 0; }
  std::optional<std::int64_t> first_step() const {
    return report_.first ? std::optional(report_.first->step) : std::nullopt;
  }
  /// The tensors that diverged first, in the order of the data's flow.
  const std::vector<Gap>& first_gaps() const { return first_gaps_; }
  /// It is an error if nothing, or a required group, was not compared.
  Report finish();

 private:
  struct Cell {
    double relative = 0;
    std::optional<Verdict> verdict;
  };
  struct Column {
    std::int64_t step;
    /// That of the first divergence is never thinned out.
    bool kept;
    std::map<std::string, Cell> cells;
    std::map<Key, Both<double>> means;
  };

  void add_losses(const Both<Values>& curves);
  void add_verdicts(const StepPair& step, const Comparison& comparison);
  void add_column(Column column, const Both<Values>& curves, const Comparison& comparison, bool judged);
  void draw_map();

  Report report_;
  std::vector<Group> required_;
  std::map<Group, GroupSummary> groups_;
  std::map<Key, Curve> losses_;
  std::vector<Gap> first_gaps_;
  FlowOrder order_;
  std::vector<Column> columns_;
  /// A column is kept for every `stride_`-th step.
  std::int64_t stride_ = 1;
};

}  // namespace lockstep::parity
