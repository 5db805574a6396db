#include <algorithm>
#include <array>
#include <cmath>

#include "collection.hpp"
#include "formats/codecs.hpp"
#include "seeded_stream.hpp"

namespace lockstep {
namespace {

constexpr io::PictureSize generated_size{28, 28, 1};
constexpr std::int64_t max_generated = 100'000'000;

struct Figure {
  std::string_view name;
  /// About how far a point lies outside the figure, which spans -1 to 1; negative inside.
  double (*distance)(double x, double y);
};

double disc(double x, double y) { return std::sqrt(x * x + y * y) - 1; }
double box(double x, double y, double half_width, double half_height) {
  return std::max(std::abs(x) - half_width, std::abs(y) - half_height);
}
double plus(double x, double y) { return std::min(box(x, y, 1, 0.25), box(x, y, 0.25, 1)); }

constexpr std::array<Figure, 10> figures{{
    {"disc", disc},
    {"ring", [](double x, double y) { return std::abs(disc(x, y) + 0.2) - 0.2; }},
    {"square", [](double x, double y) { return box(x, y, 0.9, 0.9); }},
    {"frame", [](double x, double y) { return std::abs(box(x, y, 0.8, 0.8)) - 0.2; }},
    {"diamond", [](double x, double y) { return 0.7 * (std::abs(x) + std::abs(y) - 1); }},
    {"triangle", [](double x, double y) { return std::max(0.9 * std::abs(x) - 0.45 * (y + 1), y - 0.9); }},
    {"plus", plus},
    {"cross", [](double x, double y) { return plus(0.7 * (x + y), 0.7 * (x - y)); }},
    {"columns", [](double x, double y) { return box(std::abs(x) - 0.6, y, 0.25, 1); }},
    {"rows", [](double x, double y) { return box(x, std::abs(y) - 0.6, 1, 0.25); }},
}};

std::int64_t label_of(std::int64_t index) { return index % std::ssize(figures); }

io::Picture draw(std::uint64_t seed, std::int64_t index) {
  io::SeededStream stream(seed, static_cast<std::uint64_t>(index));
  const double centre_x = stream.between(11, 16);
  const double centre_y = stream.between(11, 16);
  const double radius = stream.between(7, 11);
  const double brightness = stream.between(140, 230);
  io::Picture picture{.size = generated_size};
  auto sample = io::allocate_samples(picture).begin();
  for (int row = 0; row < generated_size.height; ++row) {
    for (int column = 0; column < generated_size.width; ++column) {
      const double outside = figures[label_of(index)].distance((column - centre_x) / radius, (row - centre_y) / radius);
      const double cover = std::clamp(0.5 - outside * radius, 0.0, 1.0);
      *sample++ = static_cast<std::byte>(std::lround(cover * (brightness + stream.between(-25, 25))));
    }
  }
  return picture;
}

}  // namespace

ImageSet generated_images(std::int64_t count, std::uint64_t seed, const ImageOptions& options) {
  if (count < 1 || count > max_generated) io::refuse("can generate 1 to ", max_generated, " images, not ", count);
  io::FormChooser form(options);
  form.add("generated", generated_size);
  detail::ImageCollection collection{
      .description = "generated images",
      .count = count,
      .picture = [seed](std::int64_t index) { return draw(seed, index); },
      .name = [](std::int64_t index) { return detail::text("generated[", index, ']'); },
  };
  for (std::int64_t index = 0; index < count; ++index) collection.labels.push_back(label_of(index));
  for (const Figure& figure : figures) collection.class_names.emplace_back(figure.name);
  return form.finish(std::move(collection));
}

}  // namespace lockstep
