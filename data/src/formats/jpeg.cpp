#include <array>
#include <cstdio>
#include <vector>

#include "formats/codecs.hpp"

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

namespace lockstep::io {
namespace {

/// Each scan of a progressive file passes over the whole image, and takes only a few bytes. Ordinary files have ten.
constexpr int max_scans = 100;
constexpr int exif_marker = JPEG_APP0 + 1;

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = warn;
    progress_.progress_monitor = count_scans;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Decoded read(Bytes file, Reading reading) {
    guard_.run("JPEG", [&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
      jpeg_save_markers(&jpeg_, exif_marker, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
    if (jpeg_.out_color_space == JCS_UNKNOWN) refuse("is a JPEG of ", jpeg_.num_components, " unknown components");
    Decoded decoded{.orientation = orientation()};
    decoded.picture.size = {jpeg_.image_height, jpeg_.image_width, jpeg_.num_components == 1 ? 1 : 3};
    check_picture_size(jpeg_.image_height, jpeg_.image_width);
    if (reading == Reading::pixels) read_pixels(decoded.picture);
    return decoded;
  }

 private:
  static JumpGuard& guard_of(j_common_ptr jpeg) { return static_cast<JpegReader*>(jpeg->client_data)->guard_; }
  static void fail(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> cause{};
    jpeg->err->format_message(jpeg, cause.data());
    guard_of(jpeg).jump(cause.data(), jpeg->err->msg_code == JWRN_JPEG_EOF);
  }
  /// libjpeg only warns where it makes up pixels. Other warnings are about harmless quirks.
  static void warn(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
      fail(jpeg);
    }
  }
  static void count_scans(j_common_ptr jpeg) {
    if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > max_scans) {
      guard_of(jpeg).jump("more than 100 scans");
    }
  }

  int orientation() const {
    constexpr std::string_view prefix("Exif\0\0", 6);
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const Bytes content = std::as_bytes(std::span(marker->data, marker->data_length));
      if (as_text(content).starts_with(prefix)) return exif_orientation(content);
    }
    return 1;
  }

  /// Files store inks inverted, as Adobe's programs began to: 255 is bare paper.
  static void inks_to_colours(std::span<const JSAMPLE> inks, JSAMPLE* colours) {
    for (std::size_t pixel = 0; pixel < inks.size() / 4; ++pixel) {
      for (std::size_t channel = 0; channel < 3; ++channel) {
        colours[pixel * 3 + channel] =
            static_cast<JSAMPLE>((inks[pixel * 4 + channel] * inks[pixel * 4 + 3] + 127) / 255);
      }
    }
  }

  void read_pixels(Picture& picture) {
    auto* const samples = reinterpret_cast<JSAMPLE*>(allocate_samples(picture).data());
    std::vector<JSAMPLE> inks(jpeg_.out_color_space == JCS_CMYK ? 4 * jpeg_.image_width : 0);
    guard_.run("JPEG", [&] {
      jpeg_start_decompress(&jpeg_);
      while (jpeg_.output_scanline < jpeg_.output_height) {
        JSAMPLE* const colours = samples + jpeg_.output_scanline * picture.row_stride;
        JSAMPROW row = inks.empty() ? colours : inks.data();
        jpeg_read_scanlines(&jpeg_, &row, 1);
        inks_to_colours(inks, colours);
      }
      jpeg_finish_decompress(&jpeg_);
    });
  }

  JumpGuard guard_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct jpeg_{};
};

}  // namespace

Decoded read_jpeg(Bytes file, Reading reading) { return JpegReader().read(file, reading); }

}  // namespace lockstep::io
