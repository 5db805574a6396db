#pragma once

#include "compare/comparison.hpp"
#include "diagnosis/findings.hpp"

namespace lockstep::parity {

/// Watches one side's results for what is wrong whatever the other does.
class Health {
 public:
  using Tracer = std::function<std::optional<NonFiniteOrigin>(const Key& key)>;

  /// `comparison` has already measured the turn's results. `origin` is asked of the first that is not finite.
  void watch(const Turn& turn, const Comparison& comparison, Which side, const Tracer& origin);
  void report_to(std::vector<Symptom>& symptoms, Which side) const;

 private:
  /// How long a quantity has stayed far below the level that it once had.
  struct Decline {
    double level = 0;
    std::int64_t seen = 0;
    std::int64_t since = 0;
    std::int64_t low_for = 0;
    bool closed = false;

    /// Whether it has now been low for long enough; says so once.
    bool persists(std::int64_t step, bool low);
  };

  void watch_loss(std::int64_t step, const Key& key, double value);
  void watch_gradients(std::int64_t step, const std::map<std::string, double>& layers);

  std::vector<Symptom> symptoms_;
  bool finite_ = true;
  std::map<Key, Decline> losses_;
  std::map<std::string, Decline> gradients_;
};

}  // namespace lockstep::parity
