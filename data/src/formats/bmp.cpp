#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "formats/codecs.hpp"

// stb_image, the usual library for BMP, takes a cut-off file for a black one and knows no run-length coding.
namespace lockstep::io {
namespace {

/// Red, green, blue and alpha.
using Colour = std::array<std::uint8_t, 4>;

enum Compression : std::uint32_t { none = 0, runs8 = 1, runs4 = 2, bit_fields = 3, alpha_bit_fields = 6 };

struct Bitmap {
  PictureSize size;
  bool top_down = false;
  unsigned bits = 0;
  std::uint32_t compression = none;
  /// Where the channels of a `Colour` lie in a pixel of more than 8 bits.
  std::array<std::uint32_t, 4> masks{};
  std::vector<Colour> palette;
  Bytes data;

  bool has_runs() const { return compression == runs8 || compression == runs4; }
  std::size_t row_bytes() const { return (static_cast<std::size_t>(size.width) * bits + 31) / 32 * 4; }
};

constexpr std::size_t first_header_bytes = 14;
constexpr std::size_t oldest_header_bytes = 12;
constexpr std::size_t plain_header_bytes = 40;

void check_layout(const Bitmap& bitmap) {
  const unsigned bits = bitmap.bits;
  const bool masked = bitmap.compression == bit_fields || bitmap.compression == alpha_bit_fields;
  const bool known = (bitmap.compression == none && (bits == 24 || (std::has_single_bit(bits) && bits <= 32))) ||
                     (masked && (bits == 16 || bits == 32)) || (bitmap.compression == runs8 && bits == 8) ||
                     (bitmap.compression == runs4 && bits == 4);
  if (!known) refuse("is a BMP of ", bits, " bits with compression ", bitmap.compression, ", which is not supported");
}

void read_masks(Bitmap& bitmap, ByteReader& reader, std::size_t header_bytes) {
  if (bitmap.compression == none) {
    using Masks = decltype(bitmap.masks);
    bitmap.masks = bitmap.bits == 16 ? Masks{0x7C00, 0x03E0, 0x001F} : Masks{0xFF0000, 0x00FF00, 0x0000FF};
  } else {
    const std::size_t count = header_bytes >= plain_header_bytes + 16 || bitmap.compression == alpha_bit_fields ? 4 : 3;
    reader.seek(first_header_bytes + plain_header_bytes);
    for (std::size_t channel = 0; channel < count; ++channel) bitmap.masks[channel] = reader.u32();
  }
  bitmap.size.channels = bitmap.masks[3] != 0 ? 4 : 3;
}

void read_palette(Bitmap& bitmap, Bytes table, std::size_t entry_bytes, std::size_t used) {
  const std::size_t all = std::size_t{1} << bitmap.bits;
  const std::size_t count = std::min({used == 0 ? all : used, all, table.size() / entry_bytes});
  ByteReader reader(table);
  while (bitmap.palette.size() < count) {
    ByteReader entry(reader.take(entry_bytes));
    const std::array<std::uint8_t, 3> reversed{entry.u8(), entry.u8(), entry.u8()};
    bitmap.palette.push_back({reversed[2], reversed[1], reversed[0]});
  }
  const auto is_grey = [](Colour colour) { return colour[0] == colour[1] && colour[0] == colour[2]; };
  bitmap.size.channels = std::ranges::all_of(bitmap.palette, is_grey) ? 1 : 3;
}

Bitmap parse_bitmap(Bytes file) {
  ByteReader reader(file);
  const std::size_t data_offset = reader.seek(10).u32();
  const std::size_t header_bytes = reader.u32();
  const bool oldest = header_bytes == oldest_header_bytes;
  const auto extent = [&]() -> std::int64_t { return oldest ? reader.u16() : static_cast<std::int32_t>(reader.u32()); };
  const std::int64_t width = extent();
  const std::int64_t height = extent();
  Bitmap bitmap{.size = {std::abs(height), width}, .top_down = height < 0, .bits = reader.skip(2).u16()};
  bitmap.compression = oldest ? std::uint32_t{none} : reader.u32();
  const std::size_t stated_bytes = oldest ? 0 : reader.u32();
  const std::size_t colours_used = oldest ? 0 : reader.skip(8).u32();
  check_picture_size(bitmap.size.height, width);
  check_layout(bitmap);

  const std::size_t headers_end = first_header_bytes + header_bytes;
  if (data_offset < headers_end) refuse("is damaged: its pixels start within its header");
  if (bitmap.bits > 8) {
    read_masks(bitmap, reader, header_bytes);
  } else {
    read_palette(bitmap, reader.seek(headers_end).take(data_offset - headers_end), oldest ? 3 : 4, colours_used);
  }
  reader.seek(data_offset);
  const std::size_t run_bytes = stated_bytes > 0 ? stated_bytes : reader.left();
  bitmap.data = reader.take(bitmap.has_runs() ? run_bytes : bitmap.row_bytes() * bitmap.size.height);
  return bitmap;
}

/// Value `index` of a series of 1, 2, 4 or 8 bits each, highest bits first.
std::uint32_t packed_value(Bytes series, std::size_t index, unsigned bits) {
  const std::size_t position = index * bits;
  return std::to_integer<std::uint32_t>(series[position / 8]) >> (8 - bits - position % 8) & ((1U << bits) - 1);
}

Colour colour_of(const Bitmap& bitmap, std::uint32_t pixel) {
  if (bitmap.bits <= 8) {
    if (pixel >= bitmap.palette.size()) refuse("is damaged: it uses colour ", pixel, " of ", bitmap.palette.size());
    return bitmap.palette[pixel];
  }
  Colour colour{};
  for (std::size_t channel = 0; channel < colour.size(); ++channel) {
    const std::uint64_t mask = bitmap.masks[channel];
    if (mask != 0) colour[channel] = static_cast<std::uint8_t>(((pixel & mask) * 255 + mask / 2) / mask);
  }
  return colour;
}

struct Canvas {
  const Bitmap& bitmap;
  std::span<std::byte> samples;

  /// Rows count in the order of the file. What falls outside is dropped, as some writers pad their runs.
  void set(std::int64_t row, std::int64_t column, std::uint32_t pixel) const {
    const auto [height, width, channels] = bitmap.size;
    if (row >= height || column >= width) return;
    const Colour colour = colour_of(bitmap, pixel);
    const std::int64_t place = (bitmap.top_down ? row : height - 1 - row) * width + column;
    std::copy_n(std::as_bytes(std::span(colour)).begin(), channels, samples.begin() + place * channels);
  }
};

void paint_rows(const Bitmap& bitmap, const Canvas& canvas) {
  ByteReader reader(bitmap.data);
  for (std::int64_t row = 0; row < bitmap.size.height; ++row) {
    const Bytes stored = reader.take(bitmap.row_bytes());
    ByteReader pixels(stored);
    for (std::int64_t column = 0; column < bitmap.size.width; ++column) {
      canvas.set(row, column,
                 bitmap.bits <= 8 ? packed_value(stored, column, bitmap.bits)
                                  : static_cast<std::uint32_t>(pixels.number(bitmap.bits / 8)));
    }
  }
}

/// Pixels that the runs leave out are black.
void paint_runs(const Bitmap& bitmap, const Canvas& canvas) {
  enum Escape : std::size_t { end_of_row = 0, end_of_bitmap = 1, move = 2 };
  std::ranges::fill(canvas.samples, std::byte{0});
  ByteReader reader(bitmap.data);
  for (std::int64_t row = 0, column = 0; row < bitmap.size.height;) {
    const std::size_t repeats = reader.u8();
    const Bytes value = reader.take(1);
    const auto escape = std::to_integer<std::size_t>(value[0]);
    if (repeats > 0) {
      for (std::size_t index = 0; index < repeats; ++index) {
        canvas.set(row, column++, packed_value(value, index % (8 / bitmap.bits), bitmap.bits));
      }
    } else if (escape == end_of_row) {
      ++row;
      column = 0;
    } else if (escape == end_of_bitmap) {
      return;
    } else if (escape == move) {
      column += reader.u8();
      row += reader.u8();
    } else {
      const Bytes literal = reader.take((escape * bitmap.bits + 15) / 16 * 2);
      for (std::size_t index = 0; index < escape; ++index) {
        canvas.set(row, column++, packed_value(literal, index, bitmap.bits));
      }
    }
  }
}

/// Some writers declare an alpha channel and leave it at zero throughout.
void repair_unused_alpha(std::span<std::byte> samples) {
  for (std::size_t alpha = 3; alpha < samples.size(); alpha += 4) {
    if (samples[alpha] != std::byte{0}) return;
  }
  for (std::size_t alpha = 3; alpha < samples.size(); alpha += 4) samples[alpha] = std::byte{0xFF};
}

}  // namespace

Decoded read_bmp(Bytes file, Reading reading) {
  const Bitmap bitmap = parse_bitmap(file);
  Decoded decoded{.picture = {.size = bitmap.size}};
  if (reading == Reading::header) return decoded;
  const Canvas canvas{bitmap, allocate_samples(decoded.picture)};
  (bitmap.has_runs() ? paint_runs : paint_rows)(bitmap, canvas);
  if (bitmap.size.has_alpha()) repair_unused_alpha(canvas.samples);
  return decoded;
}

}  // namespace lockstep::io
