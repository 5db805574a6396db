#include <webp/decode.h>
#include <webp/demux.h>

#include "formats/codecs.hpp"

namespace lockstep::io {

Decoded read_webp(Bytes file, Reading reading) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
  if (ByteReader(file).seek(4).u32() > file.size() - 8) refuse("is cut off: WebP: the file ends before the image does");
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPBitstreamFeatures features{};
  if (!chunks || WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK) {
    refuse("is damaged: WebP: its header cannot be read");
  }
  if (features.has_animation != 0) refuse("is an animation, not one image; store its frames as files of their own");
  check_picture_size(features.height, features.width);

  Decoded decoded;
  Picture& picture = decoded.picture;
  picture.size = {features.height, features.width, features.has_alpha != 0 ? 4 : 3};
  if (WebPChunkIterator exif{}; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    decoded.orientation = exif_orientation(std::as_bytes(std::span(exif.chunk.bytes, exif.chunk.size)));
    WebPDemuxReleaseChunkIterator(&exif);
  }
  if (reading == Reading::header) return decoded;
  const std::span<std::byte> samples = allocate_samples(picture);
  const auto decode_into = picture.size.has_alpha() ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode_into(data.bytes, data.size, reinterpret_cast<std::uint8_t*>(samples.data()), samples.size(),
                  static_cast<int>(picture.row_stride)) == nullptr) {
    refuse("is damaged: WebP: its pixels cannot be decoded");
  }
  return decoded;
}

}  // namespace lockstep::io
