#include "sides/script/sketch.hpp"

namespace lockstep::parity::script {

double number_of(const Json& json) {
  return json.is_string() ? std::strtod(json.get<std::string>().c_str(), nullptr) : json.get<double>();
}

Sketch sketch_of(const Json& json) {
  std::vector<double> values;
  for (const Json& value : json.at("values")) values.push_back(number_of(value));
  const auto extents = json.at("shape").get<std::vector<std::int64_t>>();
  return {Shape(std::span(extents).first(std::min<std::size_t>(extents.size(), Shape::max_rank))),
          number_of(json.at("sum")), number_of(json.at("squares")),
          from_values(values, {std::ssize(values)}, DType::f64)};
}

Rows rows_of(const Json& json) {
  return {sketch_of(json), json.value("rows", std::vector<Rows::Row>()), json.value("elements", std::vector<double>())};
}

double gap_between(const Rows::Row& one, const Rows::Row& other, std::int64_t width) {
  const double size = std::sqrt(std::max(one[1], other[1]) / static_cast<double>(width));
  const double apart = std::max({std::abs(one[0] - other[0]) / std::sqrt(static_cast<double>(width)),
                                 std::abs(one[2] - other[2]), std::abs(one[3] - other[3])});
  return apart == 0 ? 0 : apart / size;
}

}  // namespace lockstep::parity::script
