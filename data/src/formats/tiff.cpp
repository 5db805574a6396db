#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <utility>

#include "formats/codecs.hpp"

namespace lockstep::io {
namespace {

/// What libtiff may allocate at once: the largest image, with four samples of 16 bits.
constexpr tmsize_t max_allocation = tmsize_t{1} << 30;

class TiffReader {
 public:
  explicit TiffReader(Bytes file) : file_(file) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), max_allocation);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff_.reset(TIFFClientOpenExt(
        "", "rm", this, supply, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; }, seek,
        [](thandle_t) { return 0; }, [](thandle_t self) -> toff_t { return of(self).file_.size(); }, nullptr, nullptr,
        options.get()));
    require(tiff_ != nullptr);
  }

  Decoded read(Reading reading) {
    require_one_page();
    require_whole();
    const int orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION);
    Decoded decoded{.orientation = orientation >= 1 && orientation <= 8 ? orientation : 1};
    Picture& picture = decoded.picture;
    picture.size = {field<std::uint32_t>(TIFFTAG_IMAGELENGTH), field<std::uint32_t>(TIFFTAG_IMAGEWIDTH)};
    check_picture_size(picture.size.height, picture.size.width);
    const int format = field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) {
      refuse("is a TIFF of signed or floating samples, which leaves open what black and white are; store it as .npy");
    }
    const int photometric = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool grey = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_MINISWHITE;
    const int samples = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    const int bits = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const int colours = grey ? 1 : 3;
    const std::span<const std::uint16_t> extras = extra_samples();
    const bool alpha = samples == colours + 1 && extras.size() == 1 && extras[0] == EXTRASAMPLE_UNASSALPHA;
    if (samples > (grey ? 2 : 4)) refuse("is a TIFF of ", samples, " bands, which are neither grey nor colour");

    if ((bits == 8 || bits == 16) && samples >= colours &&
        (photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_RGB)) {
      // Alpha that is already multiplied in is a sample to ignore, since images are laid over black.
      picture.size.channels = colours + (alpha ? 1 : 0);
      if (bits == 16) picture.encoding.scalar = Scalar::u16;
      if (bits == 16) picture.white = 0xFFFF;
      if (reading == Reading::pixels) read_plain(picture, samples);
      return decoded;
    }
    std::array<char, 1024> obstacle{};
    if (TIFFRGBAImageOK(tiff_.get(), obstacle.data()) == 0) refuse("is a TIFF that cannot be read: ", obstacle.data());
    picture.size.channels = colours;
    if (reading == Reading::pixels) read_converted(picture, orientation);
    return decoded;
  }

 private:
  static_assert(std::endian::native == std::endian::little, "libtiff hands out samples in the machine's byte order");

  static TiffReader& of(thandle_t self) { return *static_cast<TiffReader*>(self); }
  static tmsize_t supply(thandle_t self, void* bytes, tmsize_t wanted) {
    TiffReader& reader = of(self);
    const Bytes rest = reader.file_.subspan(std::min<toff_t>(reader.position_, reader.file_.size()));
    const tmsize_t count = std::min(wanted, std::ssize(rest));
    reader.cut_off_ = reader.cut_off_ || count < wanted;
    std::copy_n(rest.begin(), count, static_cast<std::byte*>(bytes));
    reader.position_ += count;
    return count;
  }
  static toff_t seek(thandle_t self, toff_t offset, int origin) {
    TiffReader& reader = of(self);
    return reader.position_ = offset + (origin == SEEK_SET   ? 0
                                        : origin == SEEK_CUR ? reader.position_
                                                             : reader.file_.size());
  }
  static int note_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format, va_list values) {
    std::array<char, 200>& cause = of(self).cause_;
    if (cause[0] == '\0') std::vsnprintf(cause.data(), cause.size(), format, values);
    return 1;
  }

  void require(bool success) const {
    if (cut_off_) refuse("is cut off: TIFF: the file ends before the image does");
    if (!success) refuse("is damaged: TIFF: ", printable(cause_.data()));
  }

  template <class Number>
  Number field(std::uint32_t tag) const {
    Number value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  std::span<const std::uint16_t> extra_samples() const {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return {kinds, count};
  }

  /// A thumbnail may follow it.
  void require_one_page() const {
    if (TIFFLastDirectory(tiff_.get()) != 0) return;
    require(TIFFReadDirectory(tiff_.get()) != 0);
    if ((field<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) == 0) {
      refuse("is a TIFF of several pages, not one image; store them as files of their own");
    }
    require(TIFFSetDirectory(tiff_.get(), 0) != 0);
  }

  void require_whole() {
    const std::uint32_t pieces = (TIFFIsTiled(tiff_.get()) != 0 ? TIFFNumberOfTiles : TIFFNumberOfStrips)(tiff_.get());
    for (std::uint32_t piece = 0; piece < pieces && !cut_off_; ++piece) {
      const std::uint64_t offset = TIFFGetStrileOffset(tiff_.get(), piece);
      cut_off_ = offset > file_.size() || TIFFGetStrileByteCount(tiff_.get(), piece) > file_.size() - offset;
    }
    require(true);
  }

  /// Strips count as tiles of the image's width. A planar image has tiles of its own for each sample.
  void read_plain(Picture& picture, int samples) const {
    TIFF* const tiff = tiff_.get();
    const auto [height, width, channels] = picture.size;
    const bool tiled = TIFFIsTiled(tiff) != 0;
    const bool planar = field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const std::int64_t columns = tiled ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width;
    const std::int64_t rows = tiled ? field<std::uint32_t>(TIFFTAG_TILELENGTH)
                                    : std::min<std::int64_t>(field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), height);
    check_picture_size(rows, columns);
    std::byte* const image = allocate_samples(picture).data();
    const std::ptrdiff_t pixel_bytes = picture.channel_stride * (planar ? 1 : samples);
    const std::ptrdiff_t kept_bytes = planar ? picture.channel_stride : picture.column_stride;
    const Block tile(static_cast<std::size_t>(rows * columns * pixel_bytes));
    const auto planes = static_cast<std::uint16_t>(planar ? channels : 1);
    for (std::uint16_t plane = 0; plane < planes; ++plane) {
      for (std::int64_t top = 0; top < height; top += rows) {
        for (std::int64_t left = 0; left < width; left += columns) {
          const std::int64_t used_rows = std::min(rows, height - top);
          const tmsize_t bytes = used_rows * columns * pixel_bytes;
          std::byte* const source = tile.bytes().data();
          require(bytes == (tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), source, bytes)
                                  : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), source, bytes)));
          for (std::int64_t row = 0; row < used_rows; ++row) {
            std::byte* const target = image + (top + row) * picture.row_stride + plane * picture.channel_stride;
            for (std::int64_t column = 0; column < std::min(columns, width - left); ++column) {
              std::memcpy(target + (left + column) * picture.column_stride,
                          source + (row * columns + column) * pixel_bytes, kept_bytes);
            }
          }
        }
      }
    }
  }

  /// For palettes, inks, YCbCr and few bits. libtiff gives 8-bit RGBA, with alpha multiplied in.
  void read_converted(Picture& picture, int orientation) const {
    const int channels = std::exchange(picture.size.channels, 4);
    auto* const pixels = reinterpret_cast<std::uint32_t*>(allocate_samples(picture).data());
    picture.size.channels = channels;
    // Asking for the file's own orientation leaves the rows as they are stored.
    require(TIFFReadRGBAImageOriented(tiff_.get(), picture.size.width, picture.size.height, pixels, orientation, 1) !=
            0);
  }

  Bytes file_;
  toff_t position_ = 0;
  bool cut_off_ = false;
  std::array<char, 200> cause_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace

Decoded read_tiff(Bytes file, Reading reading) { return TiffReader(file).read(reading); }

}  // namespace lockstep::io
