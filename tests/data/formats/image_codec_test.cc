#include <png.h>
#include <turbojpeg.h>
#include <zlib.h>

#include <random>
#include <string>

#include "data/formats/images/codec.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

auto Refused(const std::string& cause) {
  return FailsWith(absl::StatusCode::kInvalidArgument, cause, "; ");
}

Image Noise(int height, int width, int channels) {
  std::mt19937 random(height);
  Image image{.height = height, .width = width, .channels = channels};
  image.pixels.resize(height * width * channels);
  for (uint8_t& pixel : image.pixels) pixel = random();
  return image;
}

std::string Png(const Image& image) {
  png_image png{.version = PNG_IMAGE_VERSION};
  png.width = image.width;
  png.height = image.height;
  png.format = image.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  std::string bytes(1 << 16, '\0');
  png_alloc_size_t size = bytes.size();
  EXPECT_TRUE(
      png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr));
  return bytes.substr(0, size);
}

std::string Jpeg(const Image& colour) {
  tjhandle jpeg = tj3Init(TJINIT_COMPRESS);
  tj3Set(jpeg, TJPARAM_QUALITY, 80);
  tj3Set(jpeg, TJPARAM_SUBSAMP, TJSAMP_420);
  uint8_t* buffer = nullptr;
  size_t size = 0;
  EXPECT_EQ(tj3Compress8(jpeg, colour.pixels.data(), colour.width, 0, colour.height, TJPF_RGB,
                         &buffer, &size),
            0);
  std::string bytes(buffer, buffer + size);
  tj3Free(buffer);
  tj3Destroy(jpeg);
  return bytes;
}

TEST(ImageCodecTest, RefusesEveryTruncation) {
  for (const std::string& whole : {Png(Noise(9, 7, 3)), Jpeg(Noise(20, 17, 3))}) {
    ASSERT_TRUE(IsEncodedImage(whole));
    ASSERT_THAT(DecodeImage(whole).status(), IsOk());
    for (size_t size = 0; size < whole.size(); ++size) {
      EXPECT_THAT(DecodeImage(whole.substr(0, size)).status(), Refused("is ")) << size;
    }
  }
}

TEST(ImageCodecTest, AFlippedBitNeverChangesThePixelsOfAPng) {
  const Image image = Noise(9, 7, 3);
  const std::string whole = Png(image);
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string bytes = whole;
    bytes[place] ^= 1 << place % 8;
    const absl::StatusOr<Image> decoded = DecodeImage(bytes);
    EXPECT_TRUE(!decoded.ok() || decoded->pixels == image.pixels) << place;
  }
}

TEST(ImageCodecTest, RefusesAHugeSizeFromTheHeader) {
  std::string png = Png(Noise(2, 2, 1));
  png[17] = png[21] = 0x0f;
  const uint32_t crc = crc32(0, reinterpret_cast<const Bytef*>(&png[12]), 17);
  for (int i = 0; i < 4; ++i) png[29 + i] = static_cast<char>(crc >> (24 - 8 * i));
  EXPECT_THAT(DecodeImage(png).status(), Refused("983042 pixels wide"));

  std::string jpeg = Jpeg(Noise(2, 2, 3));
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xf0\x01\xf0\x01");
  EXPECT_THAT(DecodeImage(jpeg).status(), Refused("61441 pixels wide"));
}

TEST(ImageCodecTest, ChangesChannelsOnlyWithoutLoss) {
  const Image grey = Noise(2, 1, 1);
  const Image colour =
      DecodeImageLike(Png(grey), std::vector<int64_t>{2, 1, 3}, 8, "a.png").value();
  const uint8_t top = grey.pixels[0];
  const uint8_t bottom = grey.pixels[1];
  EXPECT_EQ(colour.pixels, (std::vector{top, top, top, bottom, bottom, bottom}));
  EXPECT_EQ(DecodeImageLike(Png(colour), grey.dims(), 8, "a.png").value().pixels, grey.pixels);
  EXPECT_THAT(DecodeImageLike(Png(Noise(2, 1, 3)), grey.dims(), 8, "a.png").status(),
              Refused("a.png is grey"));
  EXPECT_THAT(DecodeImageLike(Png(Noise(1, 2, 1)), grey.dims(), 8, "a.png").status(),
              Refused("a.png is 1 by 2"));
}

}  // namespace
}  // namespace podring
