#pragma once

#include <functional>

#include "sides/script/shadow.hpp"

namespace lockstep::parity::script {

/// A few nodes of both sides in one trace, with what they take from the rest as data. Changes to it are cheap to try.
class Excerpt {
 public:
  struct Origin {
    Which side;
    int node;
  };
  /// Changes a copy of the trace, whose nodes need not stay in order.
  using Variation = std::function<void(Trace&)>;

  /// `nodes` are in order. Those that are not data must have one value if another node is to take them as that.
  Excerpt(const Shadow& shadow, const Both<const Trace*>& traces, const Both<std::vector<int>>& nodes);

  const Trace& trace() const { return trace_; }
  const Node& operator[](int node) const { return trace_[node]; }
  const Origin& origin(int node) const { return origins_[node]; }
  /// Of one of a side's nodes; `none` if it is not here.
  int place_of(Which side, int node) const;
  /// Whether it was asked for, and so is computed here.
  bool is_own(int node) const { return is_own_[node]; }

  /// Nothing if the variation does not run, or once the work that experiments may take is spent.
  std::optional<std::vector<Sketch>> sketch(const std::vector<int>& nodes, const Variation& variation = {});
  std::optional<std::vector<Rows>> rows(const std::vector<int>& nodes, const Variation& variation = {});
  bool is_spent() const;
  /// Its value as a node of data.
  Node saved(int node) const;

 private:
  std::optional<Shadow::Reply> run(const std::vector<int>& nodes, const Variation& variation,
                                   std::vector<Value> Shadow::Request::* asked);

  const Shadow& shadow_;
  Trace trace_;
  std::vector<Origin> origins_;
  std::vector<bool> is_own_;
  Both<std::map<int, int>> places_;
  double work_ = 0;
};

/// For a variation: has the node give this value in place of its own.
void pass_on(Trace& trace, int node, Value value);

/// How far apart two tensors are, relative to their size. Unless `in_order`, as far as their sums can tell.
double gap_between(const Sketch& one, const Sketch& other, bool in_order);

}  // namespace lockstep::parity::script
