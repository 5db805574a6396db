#include "collection.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::io {

void check_range(std::string_view name, const ValueRange& range) {
  if (!std::isfinite(range.white - range.black) || range.white == range.black) {
    refuse(name, " needs two different, finite values, not ", range.black, " and ", range.white);
  }
}

FormChooser::FormChooser(const ImageOptions& options) : options_(options) {
  if (options.size) check_picture_size(options.size->height, options.size->width);
  if (options.channels && *options.channels != 1 && *options.channels != 3) {
    refuse("images are handed out with 1 or 3 channels, not ", *options.channels);
  }
  check_range("range", options.range);
  if (options.stored_range) check_range("stored_range", *options.stored_range);
}

void FormChooser::add(const std::string& name, const PictureSize& size) {
  colour_ = colour_ || size.has_colour();
  if (first_.channels == 0) {
    first_name_ = name;
    first_ = size;
  } else if (!options_.size && (size.height != first_.height || size.width != first_.width)) {
    refuse("has ", size.height, " by ", size.width, " pixels, and ", printable(first_name_), " has ", first_.height,
           " by ", first_.width, "; give ImageOptions::size to bring them to one");
  }
}

ImageSet FormChooser::finish(detail::ImageCollection collection) const {
  const Size2 size = options_.size.value_or(Size2(first_.height, first_.width));
  collection.size = {size.height, size.width, options_.channels.value_or(colour_ ? 3 : 1)};
  collection.range = options_.range;
  return ImageSet(std::make_shared<const detail::ImageCollection>(std::move(collection)));
}

}  // namespace lockstep::io
