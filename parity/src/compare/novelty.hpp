#pragma once

#include <set>

#include "sides/script/digest.hpp"
#include "trace/turn.hpp"

namespace lockstep::parity::script {

/// Tells from two scripts' digests which turns do something new, and so need a shadow.
class Novelty {
 public:
  /// It must see every turn. One that `is_judged` only shows what is usual.
  bool is_new(const Both<const Digest*>& digests, bool is_judged);
  /// Whether the real runs have had other bits so far.
  bool have_parted() const { return have_parted_; }

 private:
  struct Place {
    std::int64_t token;
    /// Whether the other side had the same token last time, and whether it has never had another.
    bool was_matched;
    bool is_constant = true;
    /// A place that has once made a turn new may just follow the runs' drift.
    bool has_told = false;
  };

  bool has_news(Which side, const Digest& own, const Digest& other, bool is_judged);
  bool losses_jump(const Both<const Digest*>& digests);

  Both<std::map<std::int64_t, Place>> places_;
  /// Hashes of the sets of places that turns have run.
  Both<std::set<std::uint64_t>> courses_;
  bool have_parted_ = false;
  double largest_gap_ = 0;
};

}  // namespace lockstep::parity::script
