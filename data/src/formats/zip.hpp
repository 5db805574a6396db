#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/formats/bytes.hpp"

struct zip;

namespace lockstep::io {

bool is_zip(Bytes file);

/// An archive in memory, read by libzip. For one thread at a time.
class ZipArchive {
 public:
  struct Member {
    std::uint64_t index = 0;
    std::string name;
    bool compressed = false;
    std::uint64_t packed_size = 0;
    std::uint64_t size = 0;
    std::uint32_t checksum = 0;
  };
  /// What libzip reads from.
  struct Source;

  explicit ZipArchive(SharedBytes file);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive();

  std::vector<Member> members() const;
  /// Fills `content` from the member's start, unless the member ends first, and returns how many bytes it wrote.
  std::size_t read(const Member& member, std::span<std::byte> content) const;
  /// The whole content, checked against its checksum. One that is not compressed stays in place.
  SharedBytes extract(const Member& member) const;

 private:
  std::unique_ptr<Source> source_;
  zip* archive_ = nullptr;
};

}  // namespace lockstep::io
