#include "lockstep/summary.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "lockstep/detail/savepoint.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep {
namespace {

using detail::text;

/// Path, shape, count and kind.
using Row = std::array<std::string, 4>;

std::string with_commas(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(digits.begin() + place, ',');
  return digits;
}

std::string aligned(const std::vector<Row>& rows) {
  std::array<std::size_t, 3> widths{};
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string table;
  for (const Row& row : rows) {
    const auto gap = [&](std::size_t column) { return std::string(widths[column] - row[column].size() + 2, ' '); };
    table += text(row[0], gap(0), row[1], gap(1), gap(2), row[2], "  ", row[3], '\n');
  }
  return table;
}

/// Lists each layer once, in the order of the first calls.
class LayerLister final : public detail::StackedExecutor {
 public:
  struct Entry {
    const Module* layer;
    std::string output;
    std::int64_t calls = 0;
  };

  void enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) override {
    const auto [place, first] = places_.try_emplace(&layer, entries.size());
    if (first) entries.push_back({&layer});
    ++entries[place->second].calls;
    StackedExecutor::enter_layer(layer, phase, input);
  }
  void leave_layer(const Module& layer, const Tensor& output) override {
    entries[places_[&layer]].output = output.defined() ? to_string(output.shape()) : "several";
    StackedExecutor::leave_layer(layer, output);
  }

  std::vector<Entry> entries;

 private:
  std::map<const Module*, std::size_t> places_;
};

const char* kind_of(const Variable& variable) {
  if (variable.role() == Role::statistic) return "statistic";
  return detail::state_of(variable).owner->frozen() ? "frozen" : "trainable";
}

}  // namespace

std::string summary(const Module& module) {
  std::vector<Row> rows{{"variable", "shape", "values", "kind"}};
  std::map<std::string, std::int64_t> totals;
  for (const Variable& variable : module.variables()) {
    if (variable.role() != Role::parameter && variable.role() != Role::statistic) continue;
    const std::int64_t count = variable.shape().count();
    rows.push_back({variable.path(), to_string(variable.shape()), with_commas(count), kind_of(variable)});
    totals[kind_of(variable)] += count;
  }
  if (totals.empty()) return "no parameters yet: a layer makes them at its first call, or in Step::build\n";
  return text(aligned(rows), with_commas(totals["trainable"]), " trainable, ", with_commas(totals["frozen"]),
              " frozen, ", with_commas(totals["statistic"]), " in statistics\n");
}

std::string summary(const Module& module, const std::function<void()>& call) {
  std::vector<LayerLister::Entry> entries;
  {
    detail::Savepoint savepoint;
    try {
      LayerLister lister;
      call();
      entries = std::move(lister.entries);
    } catch (...) {
      savepoint.roll_back();
      throw;
    }
    savepoint.roll_back();
  }
  std::vector<Row> rows{{"layer", "output", "parameters", "calls"}};
  for (const auto& [layer, output, calls] : entries) {
    std::int64_t count = 0;
    for (const Variable& parameter : layer->parameters()) count += parameter.shape().count();
    rows.push_back({layer->path(), output, with_commas(count), text(calls)});
  }
  return text(aligned(rows), '\n', summary(module));
}

}  // namespace lockstep
