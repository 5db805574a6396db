#pragma once

#include <memory>

#include "io/formats/bytes.hpp"

struct z_stream_s;

namespace lockstep::io {

/// Unpacks a gzip file, only as much as it is asked for.
class Inflater {
 public:
  explicit Inflater(Bytes packed);
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater();

  /// Fills `unpacked` unless the stream ends first, and returns how many bytes it wrote.
  std::size_t read(std::span<std::byte> unpacked);

 private:
  bool start_next_member();

  std::unique_ptr<z_stream_s> stream_;
  Bytes packed_;
  bool ended_ = false;
};

/// Refuses, before anything is unpacked, a size that cannot be true or that marks a compression bomb.
void check_expansion(std::uint64_t packed_bytes, std::uint64_t unpacked_bytes);

/// The whole stream, which must have exactly `size` bytes.
SharedBytes inflate_exactly(Bytes packed, std::uint64_t size);

}  // namespace lockstep::io
