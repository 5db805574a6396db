#pragma once

#include <csetjmp>

#include "formats/picture.hpp"

namespace lockstep::io {

enum class Reading { header, pixels };

/// As it is stored. Without `Reading::pixels` only the picture's size is set.
struct Decoded {
  Picture picture;
  /// As EXIF counts them, from 1 for upright to 8.
  int orientation = 1;
};

Decoded read_png(Bytes file, Reading reading);
Decoded read_jpeg(Bytes file, Reading reading);
Decoded read_bmp(Bytes file, Reading reading);
Decoded read_tiff(Bytes file, Reading reading);
Decoded read_webp(Bytes file, Reading reading);

/// The file for 8-bit samples, row by row, of 1 or 3 channels.
std::string encode_png(const PictureSize& size, std::span<const std::uint8_t> samples);

/// Gives the picture memory for its unsigned samples, row by row from the top, and returns it.
std::span<std::byte> allocate_samples(Picture& picture);

/// From EXIF data, with or without JPEG's prefix. Where it is damaged or does not say, 1.
int exif_orientation(Bytes exif);

/// libpng and libjpeg fail by jumping out of their calls. This turns the jump into an `Error`.
class JumpGuard {
 public:
  /// The jump skips the frames of `calls`, so they must hold nothing that has a destructor.
  template <class Calls>
  void run(std::string_view format, Calls calls) {
    if (setjmp(place_) != 0) refuse(cut_off_ ? "is cut off: " : "is damaged: ", format, ": ", printable(cause_));
    calls();
  }
  [[noreturn]] void jump(const char* cause, bool cut_off = false) {
    cause_ = cause;
    cut_off_ = cut_off;
    std::longjmp(place_, 1);
  }

 private:
  std::jmp_buf place_{};
  std::string cause_;
  bool cut_off_ = false;
};

}  // namespace lockstep::io
