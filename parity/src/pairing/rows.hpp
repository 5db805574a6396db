#pragma once

#include <functional>

#include "sides/script/sketch.hpp"

namespace lockstep::parity::script {

/// Finds, among many rows, one that is the same as a given row. A single number is a row of width 1.
class RowIndex {
 public:
  /// `owner` and `row` are the caller's to choose.
  struct Place {
    int owner;
    std::int64_t row;

    friend auto operator<=>(const Place&, const Place&) = default;
  };

  void add(const Rows::Row& row, std::int64_t width, Place place) {
    rows_[width].emplace(row[2], std::pair(row, place));
  }
  /// The nearest that is within this gap. Of equally near ones it is `preferred`, or else the first that was added.
  std::optional<Place> find(const Rows::Row& row, std::int64_t width, double within,
                            std::optional<Place> preferred = {}) const;
  /// Finds one and removes it.
  std::optional<Place> take(const Rows::Row& row, std::int64_t width, double within);

 private:
  using Entries = std::multimap<double, std::pair<Rows::Row, Place>>;
  std::optional<Entries::const_iterator> nearest(const Rows::Row& row, std::int64_t width, double within,
                                                 std::optional<Place> preferred) const;

  /// By width, and by one projection.
  std::map<std::int64_t, Entries> rows_;
};

inline Rows::Row row_of(double element) { return {element, element * element, element, element}; }

}  // namespace lockstep::parity::script
