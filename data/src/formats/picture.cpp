#include "formats/picture.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "formats/codecs.hpp"

namespace lockstep::io {
namespace {

constexpr std::int64_t max_side = 65'535;
constexpr std::int64_t max_pixels = std::int64_t{1} << 27;

/// In either byte order, and as BigTIFF.
constexpr std::array<std::string_view, 4> tiff_starts{{{"II*\0", 4}, {"MM\0*", 4}, {"II+\0", 4}, {"MM\0+", 4}}};

struct Codec {
  Decoded (*read)(Bytes, Reading);
  /// How a whole file usually ends. Empty where reading the header already checks the length.
  std::string_view ending;
};

/// Two letters alone would take many a text for an image, so the size of the second header must be a known one too.
bool is_bmp(Bytes file) {
  constexpr std::size_t header_length = 14;
  constexpr std::array<std::uint32_t, 6> header_sizes{12, 40, 52, 56, 108, 124};
  return as_text(file).starts_with("BM") && file.size() >= header_length + 4 &&
         std::ranges::count(header_sizes, ByteReader(file).seek(header_length).u32()) > 0;
}

std::optional<Codec> find_codec(Bytes file) {
  if (as_text(file).starts_with("\x89PNG")) return Codec{read_png, "IEND\xAE\x42\x60\x82"};
  if (as_text(file).starts_with("\xFF\xD8\xFF")) return Codec{read_jpeg, "\xFF\xD9"};
  if (is_bmp(file)) return Codec{read_bmp, ""};
  if (std::ranges::count(tiff_starts, as_text(file).substr(0, 4)) > 0) {
#ifdef LOCKSTEP_WITHOUT_TIFF
    return Codec{
        [](Bytes, Reading) -> Decoded { refuse("is a TIFF image, which this build of Lockstep does not read"); }, ""};
#else
    return Codec{read_tiff, ""};
#endif
  }
  if (as_text(file).starts_with("RIFF") && file.size() >= 12 && as_text(file).substr(8, 4) == "WEBP") {
    return Codec{read_webp, ""};
  }
  return std::nullopt;
}

Codec codec_of(Bytes file) {
  const std::optional<Codec> codec = find_codec(file);
  if (!codec) refuse(file.empty() ? "is empty" : "is no PNG, JPEG, WebP, TIFF or BMP image");
  return *codec;
}

void mirror(const std::byte*& first, std::ptrdiff_t& stride, std::int64_t extent) {
  first += (extent - 1) * stride;
  stride = -stride;
}

Picture upright(Decoded decoded) {
  Picture picture = std::move(decoded.picture);
  if (decoded.orientation > 4) {
    std::swap(picture.size.height, picture.size.width);
    std::swap(picture.row_stride, picture.column_stride);
  }
  // Within each four the order is: as it is, mirrored left to right, both ways, top to bottom.
  const int mirrors = (decoded.orientation - 1) % 4;
  if (mirrors == 1 || mirrors == 2) mirror(picture.first, picture.column_stride, picture.size.width);
  if (mirrors == 2 || mirrors == 3) mirror(picture.first, picture.row_stride, picture.size.height);
  return picture;
}

}  // namespace

void check_picture_size(std::int64_t height, std::int64_t width) {
  if (height < 1 || width < 1 || height > max_side || width > max_side || height * width > max_pixels) {
    refuse("an image of ", height, " by ", width, " pixels is outside the limits of 1 to ", max_side,
           " a side and 2^27 in all");
  }
}

std::span<std::byte> allocate_samples(Picture& picture) {
  picture.channel_stride = static_cast<std::ptrdiff_t>(size_of(picture.encoding.scalar));
  picture.column_stride = picture.channel_stride * picture.size.channels;
  picture.row_stride = picture.column_stride * picture.size.width;
  const Block samples(static_cast<std::size_t>(picture.row_stride * picture.size.height));
  picture.owner = samples.share().owner;
  picture.first = samples.bytes().data();
  return samples.bytes();
}

int exif_orientation(Bytes exif) {
  constexpr std::string_view prefix("Exif\0\0", 6);
  constexpr int tag_of_orientation = 0x112;
  constexpr int type_of_shorts = 3;
  const Bytes content = as_text(exif).starts_with(prefix) ? exif.subspan(prefix.size()) : exif;
  if (std::ranges::count(std::span(tiff_starts).first(2), as_text(content).substr(0, 4)) == 0) return 1;
  try {
    ByteReader reader(content, as_text(content).starts_with('M') ? ByteOrder::big : ByteOrder::little);
    reader.seek(reader.skip(4).u32());
    for (int entries = reader.u16(); entries > 0; --entries) {
      const int tag = reader.u16();
      const int type = reader.u16();
      const int value = reader.skip(4).u16();
      if (tag == tag_of_orientation) return type == type_of_shorts && value >= 1 && value <= 8 ? value : 1;
      reader.skip(2);
    }
  } catch (const Error&) {
    return 1;
  }
  return 1;
}

bool is_picture(Bytes file) { return find_codec(file).has_value(); }

PictureSize measure_picture(Bytes file) {
  const Codec codec = codec_of(file);
  // Another ending may be harmless, as where a camera appends data. Only decoding tells.
  return upright(codec.read(file, as_text(file).ends_with(codec.ending) ? Reading::header : Reading::pixels)).size;
}

Picture decode_picture(Bytes file) { return upright(codec_of(file).read(file, Reading::pixels)); }

}  // namespace lockstep::io
