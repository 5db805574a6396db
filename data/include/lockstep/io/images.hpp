#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/tensor.hpp"

namespace lockstep {

namespace detail {
struct ImageCollection;
}

/// The values of black and of white.
struct ValueRange {
  double black = 0;
  double white = 1;
};

enum class Split { train, test };

/// The form in which a set hands out its images.
struct ImageOptions {
  /// Images are stretched to it, bilinearly, and smoothed where they shrink. Unless given, they must all have one size.
  std::optional<Size2> size;
  /// 1 or 3. Unless given, 3 if any image has colour.
  std::optional<int> channels;
  ValueRange range;
  /// What an array's values mean. Needed only where they leave it open, and then the error says so.
  std::optional<ValueRange> stored_range;
  /// Which part is taken where the names in a folder or an archive tell training from test images. Without test
  /// images `Split::test` takes those for validation, and without these it is an error.
  Split split = Split::train;
};

/// Images that are read when they are asked for. Copies are cheap, and any thread may use one.
class ImageSet {
 public:
  /// Made by `open_images`, `fashion_mnist` and `generated_images`.
  explicit ImageSet(std::shared_ptr<const detail::ImageCollection> collection);

  std::int64_t size() const;
  /// [height, width, channels].
  Shape image_shape() const;
  /// Such as "Fashion-MNIST", or the path.
  const std::string& description() const;
  /// How many files in the folder were no images.
  std::int64_t skipped() const;

  bool has_labels() const;
  /// By label. Empty where the classes have no names.
  const std::vector<std::string>& class_names() const;
  std::int64_t label(std::int64_t index) const;
  /// The file's path within the folder, or the array's file and the image's place in it, such as "train.npy[7]".
  std::string name(std::int64_t index) const;

  /// f32 [indices, height, width, channels].
  Tensor images(std::span<const std::int64_t> indices) const;
  /// i64 [indices].
  Tensor labels(std::span<const std::int64_t> indices) const;
  /// All of them at once.
  Tensor images() const;
  Tensor labels() const;

  /// The images whose label `keep` accepts, in the same order.
  ImageSet with_labels(const std::function<bool(std::int64_t label)>& keep) const;
  /// Up to `count` images, from `first` on.
  ImageSet slice(std::int64_t first, std::int64_t count) const;

 private:
  std::int64_t position(std::int64_t index) const;

  std::shared_ptr<const detail::ImageCollection> collection_;
  /// Positions in the collection.
  std::shared_ptr<const std::vector<std::int64_t>> chosen_;
};

/// Opens an IDX, .npy or .npz file, a PNG, JPEG, WebP, TIFF or BMP image, or a folder of either kind. Content decides
/// the format.
ImageSet open_images(const std::filesystem::path& path, const ImageOptions& options = {});

/// From Debian's package dataset-fashion-mnist; nothing where that is not installed.
std::optional<ImageSet> fashion_mnist(Split split, const ImageOptions& options = {});

/// Grey 28 by 28 shapes in ten classes, which depend on the seed and their index alone: a stand-in for real data.
ImageSet generated_images(std::int64_t count, std::uint64_t seed, const ImageOptions& options = {});

struct PngOptions {
  ValueRange range;
  /// How many images of a batch stand in a row. Unless given, the grid is about square.
  std::optional<std::int64_t> columns;
  /// Pixels of grey between them.
  std::int64_t gap = 2;
};

/// Writes one image, [height, width, channels], or a batch of them as a grid, whole or not at all. It has 1 or 3
/// channels; values outside the range are clipped.
void write_png(const std::filesystem::path& path, const Tensor& images, const PngOptions& options = {});

}  // namespace lockstep
