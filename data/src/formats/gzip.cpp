#include "formats/gzip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>

namespace lockstep::io {
namespace {

/// Deflate cannot do better, whatever the data.
constexpr std::uint64_t largest_possible_ratio = 1032;
constexpr std::uint64_t max_unpacked_bytes = std::uint64_t{4} << 30;
/// Up to this size any ratio is harmless.
constexpr std::uint64_t small_unpacked_bytes = std::uint64_t{256} << 20;
constexpr std::uint64_t max_ratio = 100;

/// zlib counts in 32 bits.
uInt portion(std::size_t bytes) { return static_cast<uInt>(std::min(bytes, std::size_t{1} << 30)); }

}  // namespace

Inflater::Inflater(Bytes packed) : stream_(std::make_unique<z_stream>()), packed_(packed) {
  constexpr int gzip_flag = 16;
  if (inflateInit2(stream_.get(), MAX_WBITS + gzip_flag) != Z_OK) throw std::bad_alloc();
}

Inflater::~Inflater() { inflateEnd(stream_.get()); }

/// A gzip file is a series of members, and may be padded with zeros.
bool Inflater::start_next_member() {
  const bool only_padding = as_text(packed_).find_first_not_of('\0') == std::string_view::npos;
  return !only_padding && inflateReset(stream_.get()) == Z_OK;
}

std::size_t Inflater::read(std::span<std::byte> unpacked) {
  std::size_t written = 0;
  while (!ended_ && written < unpacked.size()) {
    const uInt offered = portion(packed_.size());
    const uInt room = portion(unpacked.size() - written);
    stream_->next_in = reinterpret_cast<const Bytef*>(packed_.data());
    stream_->avail_in = offered;
    stream_->next_out = reinterpret_cast<Bytef*>(unpacked.data() + written);
    stream_->avail_out = room;
    const int status = inflate(stream_.get(), Z_NO_FLUSH);
    packed_ = packed_.subspan(offered - stream_->avail_in);
    written += room - stream_->avail_out;
    if (status == Z_STREAM_END) {
      ended_ = !start_next_member();
    } else if (status == Z_BUF_ERROR) {
      refuse("is cut off within its compressed data");
    } else if (status != Z_OK) {
      refuse("has damaged compressed data: ", stream_->msg != nullptr ? stream_->msg : zError(status));
    }
  }
  return written;
}

void check_expansion(std::uint64_t packed_bytes, std::uint64_t unpacked_bytes) {
  if (unpacked_bytes / largest_possible_ratio > packed_bytes) {
    refuse("is cut off: it claims ", unpacked_bytes, " bytes, which ", packed_bytes, " compressed ones cannot hold");
  }
  if (unpacked_bytes > max_unpacked_bytes) {
    refuse("would unpack to ", unpacked_bytes, " bytes; the limit is 4 GiB, so store it uncompressed");
  }
  if (unpacked_bytes > small_unpacked_bytes && unpacked_bytes / max_ratio > packed_bytes) {
    refuse("would unpack from ", packed_bytes, " to ", unpacked_bytes,
           " bytes, like a compression bomb; beyond 256 MiB ", "the limit is ", max_ratio,
           " times, so store it uncompressed");
  }
}

SharedBytes inflate_exactly(Bytes packed, std::uint64_t size) {
  check_expansion(packed.size(), size);
  const Block unpacked(size);
  Inflater inflater(packed);
  const std::size_t found = inflater.read(unpacked.bytes());
  if (found < size) refuse("is cut off: it unpacks to ", found, " bytes, and its header claims ", size);
  // Reading on to the end also makes zlib verify gzip's checksum.
  std::array<std::byte, 1> excess{};
  if (inflater.read(excess) > 0) refuse("unpacks to more than the ", size, " bytes that its header claims");
  return unpacked.share();
}

}  // namespace lockstep::io
