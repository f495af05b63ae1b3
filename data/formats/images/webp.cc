#include "data/formats/images/webp.h"

#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "data/formats/images/orientation.h"

namespace podring {
namespace {

using Demuxer = std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)>;

// Null unless all chunks are whole, and all frames lie within the canvas.
Demuxer Demux(std::string_view bytes) {
  const WebPData data = {.bytes = reinterpret_cast<const uint8_t*>(bytes.data()),
                         .size = bytes.size()};
  return {WebPDemux(&data), WebPDemuxDelete};
}

ImageSize CanvasOf(const Demuxer& demuxer) {
  return {.height = static_cast<int>(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT)),
          .width = static_cast<int>(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH))};
}

}  // namespace

absl::StatusOr<ImageHeader> ReadWebpHeader(std::string_view bytes) {
  const Demuxer demuxer = Demux(bytes);
  if (demuxer == nullptr) return CorruptImage("WebP", "its chunks are not whole");
  ImageHeader header = {.stored = CanvasOf(demuxer)};
  if (WebPChunkIterator exif; WebPDemuxGetChunk(demuxer.get(), "EXIF", 1, &exif) != 0) {
    header.orientation =
        ReadOrientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  }
  return header;
}

absl::StatusOr<Image> DecodeWebp(std::string_view bytes, const DecodeOptions& /*options*/) {
  const Demuxer demuxer = Demux(bytes);
  WebPIterator frame;
  if (WebPDemuxGetFrame(demuxer.get(), 1, &frame) == 0)
    return CorruptImage("WebP", "it has no frame");
  const ImageSize canvas = CanvasOf(demuxer);
  Image image = Image::Black(canvas, 3, 8);
  const size_t corner = 3 * (int64_t{frame.y_offset} * canvas.width + frame.x_offset);
  if (WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, &image.pixels[corner],
                        image.pixels.size() - corner, 3 * canvas.width) == nullptr) {
    return CorruptImage("WebP", "its pixels cannot be decoded");
  }
  return image;
}

}  // namespace podring
