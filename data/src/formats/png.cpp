#include <png.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "formats/codecs.hpp"

namespace lockstep::io {
namespace {

class PngReader {
 public:
  explicit PngReader(Bytes file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded read(Reading reading) {
    if (info_ == nullptr) throw std::bad_alloc();
    guard_.run("PNG", [&] { read_header(); });
    Decoded decoded;
    Picture& picture = decoded.picture;
    picture.size = {png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    check_picture_size(picture.size.height, picture.size.width);
    guard_.run("PNG", [&] { choose_output(); });
    picture.size.channels = png_get_channels(png_, info_);
    if (png_get_bit_depth(png_, info_) == 16) {
      picture.encoding = {Scalar::u16, ByteOrder::big};
      picture.white = 0xFFFF;
    }
    png_uint_32 exif_bytes = 0;
    if (png_bytep exif = nullptr; png_get_eXIf_1(png_, info_, &exif_bytes, &exif) != 0) {
      decoded.orientation = exif_orientation(std::as_bytes(std::span(exif, exif_bytes)));
    }
    if (reading == Reading::pixels) read_pixels(picture);
    return decoded;
  }

 private:
  static void fail(png_structp png, png_const_charp cause) {
    static_cast<PngReader*>(png_get_error_ptr(png))->guard_.jump(cause);
  }
  static void supply(png_structp png, png_bytep bytes, std::size_t count) {
    PngReader& reader = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (count > reader.rest_.size()) reader.guard_.jump("the file ends before the image does", true);
    std::memcpy(bytes, reader.rest_.data(), count);
    reader.rest_ = reader.rest_.subspan(count);
  }

  void read_header() {
    png_set_read_fn(png_, this, supply);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Of the optional chunks only tRNS and eXIf are read, so texts and colour profiles are never unpacked.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    png_set_crc_action(png_, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
#endif
    png_read_info(png_, info_);
  }

  bool has_grey_palette() const {
    png_colorp colours = nullptr;
    int count = 0;
    return png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE &&
           png_get_PLTE(png_, info_, &colours, &count) != 0 &&
           std::all_of(colours, colours + count, [](png_color c) { return c.red == c.green && c.red == c.blue; });
  }

  void choose_output() {
    png_set_expand(png_);
    if (has_grey_palette()) png_set_rgb_to_gray(png_, PNG_ERROR_ACTION_NONE, -1, -1);
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  void read_pixels(Picture& picture) {
    auto* const samples = reinterpret_cast<png_bytep>(allocate_samples(picture).data());
    std::vector<png_bytep> rows(static_cast<std::size_t>(picture.size.height));
    for (std::ptrdiff_t row = 0; row < picture.size.height; ++row) rows[row] = samples + row * picture.row_stride;
    guard_.run("PNG", [&] {
      png_read_image(png_, rows.data());
      png_read_end(png_, nullptr);
    });
  }

  JumpGuard guard_;
  Bytes rest_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoded read_png(Bytes file, Reading reading) { return PngReader(file).read(reading); }

std::string encode_png(const PictureSize& size, std::span<const std::uint8_t> samples) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(size.width),
                  .height = static_cast<png_uint_32>(size.height),
                  .format = size.has_colour() ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY};
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(bytes, '\0');
  if (png_image_write_to_memory(&image, file.data(), &bytes, 0, samples.data(), 0, nullptr) == 0) {
    refuse("cannot be encoded: ", image.message);
  }
  file.resize(bytes);
  return file;
}

}  // namespace lockstep::io
