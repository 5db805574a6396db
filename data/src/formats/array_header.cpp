#include "formats/array_header.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

namespace lockstep::io {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";

std::optional<Scalar> idx_scalar(std::uint8_t code) {
  switch (code) {
    case 0x08: return Scalar::u8;
    case 0x09: return Scalar::i8;
    case 0x0B: return Scalar::i16;
    case 0x0C: return Scalar::i32;
    case 0x0D: return Scalar::f32;
    case 0x0E: return Scalar::f64;
    default: return std::nullopt;
  }
}

bool is_idx(Bytes start) {
  if (start.size() < 4) return false;
  ByteReader reader(start);
  if (reader.u16() != 0 || !idx_scalar(reader.u8())) return false;
  const int rank = reader.u8();
  return rank >= 1 && rank <= Shape::max_rank;
}

ArrayHeader parse_idx(Bytes start) {
  ByteReader reader(start, ByteOrder::big);
  ArrayHeader header{.encoding = {*idx_scalar(reader.skip(2).u8()), ByteOrder::big}};
  for (int axes = reader.u8(); axes > 0; --axes) header.shape.push_back(reader.u32());
  header.header_bytes = reader.position();
  return header;
}

/// Reads the few kinds of Python literal that the header of a .npy file is made of.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view source) : rest_(source) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) fail(text('"', token, '"'));
  }
  /// Calls `read_item` for each item up to `close`. A last comma is optional.
  template <class ReadItem>
  void items(std::string_view close, ReadItem read_item) {
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }
  std::string_view string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) fail("a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }
  /// To the end of a list that has begun, whatever it holds.
  void skip_list() {
    for (int depth = 1; depth > 0;) {
      rest_.remove_prefix(std::min(rest_.find_first_of("[]'\""), rest_.size()));
      if (accept("[")) {
        ++depth;
      } else if (accept("]")) {
        --depth;
      } else {
        string();
      }
    }
  }
  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }
  std::int64_t integer() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail("an integer below 2^63");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    // Python 2 marked long integers.
    accept("L");
    return value;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  [[noreturn]] void fail(std::string_view wanted) const {
    refuse("has a damaged .npy header: expected ", wanted, " at \"", printable(rest_, 24), '"');
  }

  std::string_view rest_;
};

void set_encoding(ArrayHeader& header, std::string_view description) {
  // In the order of `Scalar`; NumPy has no bf16.
  constexpr std::array<std::string_view, 13> codes{"b1", "u1", "i1", "u2", "i2", "u4", "i4",
                                                   "u8", "i8", "f2", "",   "f4", "f8"};
  const std::string_view code = description.substr(description.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* const known = std::find(codes.begin(), codes.end(), code);
  if (code.empty() || known == codes.end()) {
    header.unsupported = text("values of type \"", printable(description), '"');
  } else {
    header.encoding = {static_cast<Scalar>(known - codes.begin()),
                       description.starts_with('>') ? ByteOrder::big : ByteOrder::little};
  }
}

ArrayHeader parse_npy(Bytes start) {
  ByteReader reader(start);
  const int major = reader.skip(npy_magic.size()).u8();
  const int minor = reader.u8();
  if (major < 1 || major > 3 || minor != 0) refuse("has .npy version ", major, '.', minor, "; 1.0 to 3.0 are read");
  const std::uint64_t length = reader.number(major == 1 ? 2 : 4);
  if (reader.position() + length > max_array_header_bytes) {
    refuse("claims a header of ", length, " bytes; the limit is ", max_array_header_bytes);
  }
  LiteralReader literal(as_text(reader.take(length)));
  ArrayHeader header{.header_bytes = reader.position()};
  std::set<std::string_view> keys;
  literal.expect("{");
  literal.items("}", [&] {
    const std::string_view key = literal.string();
    literal.expect(":");
    if (!keys.insert(key).second) refuse("has a .npy header that gives \"", printable(key), "\" twice");
    if (key == "descr") {
      if (literal.accept("[")) {
        literal.skip_list();
        header.unsupported = "records with named fields";
      } else {
        set_encoding(header, literal.string());
      }
    } else if (key == "fortran_order") {
      header.fortran_order = literal.boolean();
    } else if (key == "shape") {
      literal.expect("(");
      literal.items(")", [&] { header.shape.push_back(literal.integer()); });
    } else {
      refuse("has a .npy header with the unknown key \"", printable(key), '"');
    }
  });
  if (keys.size() != 3) refuse("has a .npy header that lacks descr, fortran_order or shape");
  return header;
}

}  // namespace

std::ptrdiff_t ArrayHeader::stride(int axis) const {
  auto bytes = static_cast<std::ptrdiff_t>(size_of(encoding.scalar));
  for (int other = 0; other < shape.rank(); ++other) {
    if (fortran_order ? other < axis : other > axis) bytes *= shape[other];
  }
  return bytes;
}

bool is_array(Bytes start) { return as_text(start).starts_with(npy_magic) || is_idx(start); }

ArrayHeader parse_array_header(Bytes start) {
  ArrayHeader header = is_idx(start) ? parse_idx(start) : parse_npy(start);
  // Refuses a negative extent, and a size that overflows.
  header.shape.count();
  return header;
}

}  // namespace lockstep::io
