#pragma once

#include <dirent.h>

#include "resolve.hpp"

namespace lockstep::private_files {

/// Reads the entries of a folder of the view: the originals in their order, and then the side's own.
class Listing {
 public:
  explicit Listing(const Place& folder);

  /// Null at the end, and after an error. The entry holds until the next call.
  const dirent64* next();
  Result error() const { return error_; }

 private:
  bool shows(const char* name) const;
  bool is_hidden(const char* name) const;

  const Place& folder_;
  Descriptor originals_;
  Descriptor own_;
  Descriptor marks_;
  bool at_originals_;
  Result error_ = 0;
  alignas(dirent64) std::array<char, 2048> entries_;
  Result start_ = 0;
  Result end_ = 0;
};

inline bool is_dots(std::string_view name) { return name == "." || name == ".."; }

/// 0 if the folder has no entries.
Result require_empty(const Place& folder);

/// `getdents64`.
Result read_entries(int descriptor, void* buffer, std::size_t size);

/// The folder that a descriptor stands for, unless the kernel lists that folder as the view has it.
bool needs_listing(int descriptor, Path& path);

}  // namespace lockstep::private_files
