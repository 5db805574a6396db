#pragma once

#include "collection.hpp"
#include "formats/arrays.hpp"

namespace lockstep::io {

struct FoundArray {
  std::filesystem::path file;
  StoredArray stored;

  /// Such as "data.npz:x_train".
  std::string name() const { return with_member(file.filename()); }
  std::string subject() const { return with_member(file); }

 private:
  std::string with_member(const std::string& start) const {
    return stored.member.empty() ? start : start + ':' + stored.member;
  }
};

/// Whether it has three or four axes.
bool holds_images(const FoundArray& array);

/// The images of all arrays of the wanted split, one after the other, with the labels that other arrays give them.
detail::ImageCollection collect_arrays(const std::filesystem::path& path, std::vector<FoundArray> arrays,
                                       const ImageOptions& options, FormChooser& form);

/// Where the channels and the pixels of the first image lie; the rest of the picture is left to the caller.
Picture image_layout(const ArrayHeader& header);

/// Which values mean black and white, judged from all the values that it is shown.
class RangeFinder {
 public:
  void add(const Encoding& encoding, Bytes values);
  /// Refuses values that fit no usual range.
  ValueRange range() const;

 private:
  double lowest_ = 0;
  double highest_ = 0;
  bool fractions_ = false;
  bool floating_ = false;
};

}  // namespace lockstep::io
