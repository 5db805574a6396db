#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "formats/picture.hpp"
#include "lockstep/io/images.hpp"

namespace lockstep::detail {

/// What an `ImageSet` reads from. Its functions may run on several threads at once.
struct ImageCollection {
  std::string description;
  std::int64_t count = 0;
  /// Its errors name the file.
  std::function<io::Picture(std::int64_t index)> picture;
  std::function<std::string(std::int64_t index)> name;
  /// One per image, or none for the reason given.
  std::vector<std::int64_t> labels;
  std::string why_unlabelled;
  std::vector<std::string> class_names;
  std::int64_t skipped = 0;

  /// The form in which images are handed out.
  io::PictureSize size;
  ValueRange range;
};

}  // namespace lockstep::detail

namespace lockstep::io {

/// Works out the form of a collection's images from the options and, where they leave it open, from the images.
class FormChooser {
 public:
  /// Refuses options that make no sense.
  explicit FormChooser(const ImageOptions& options);

  void add(const std::string& name, const PictureSize& size);
  ImageSet finish(detail::ImageCollection collection) const;

 private:
  ImageOptions options_;
  std::string first_name_;
  PictureSize first_;
  bool colour_ = false;
};

void check_range(std::string_view name, const ValueRange& range);

/// Writes the picture's [height, width, channels] values.
void render(const Picture& picture, const PictureSize& size, const ValueRange& range, std::span<float> values);

}  // namespace lockstep::io
