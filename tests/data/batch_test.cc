#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <set>

#include "data/transforms/batcher.h"
#include "data/transforms/normalization.h"
#include "tests/data/loading.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

using Normalization = proto::Normalization;

Normalization Asking(Normalization::Kind kind, const std::vector<double>& mean = {},
                     const std::vector<double>& deviation = {}) {
  Normalization asked;
  asked.set_kind(kind);
  asked.mutable_mean()->Assign(mean.begin(), mean.end());
  asked.mutable_std()->Assign(deviation.begin(), deviation.end());
  return asked;
}

proto::Augmentation Augmenting(int padding, bool flip, double erase) {
  proto::Augmentation augmentation;
  augmentation.set_crop_padding(padding);
  augmentation.set_flip(flip);
  augmentation.set_erase_probability(erase);
  return augmentation;
}

// `values` are cut into runs of `per_run` samples.
LoadedData Holding(const Shape& shape, DType type, std::span<const float> values,
                   int64_t per_run = 1 << 20) {
  std::vector<Batch> runs;
  while (!values.empty()) {
    const auto some = values.first(std::min(std::ssize(values), per_run * shape.size()));
    Values held = {.dtype = DType::kFloat32};
    std::ranges::copy(some, held.Add<float>(std::ssize(some)));
    if (type == DType::kUInt8) held.Narrow();
    runs.push_back({.size = std::ssize(some) / shape.size(), .fields = {held}});
    values = values.subspan(some.size());
  }
  LoadedData data = DataOf(shape, type, /*classes=*/0);
  data.train = HeldSplit(std::move(runs));
  return data;
}

std::vector<float> Gathered(const LoadedData& data, const Normalization& asked,
                            const proto::Augmentation& augmentation = {},
                            std::optional<RandomKey> key = {}) {
  Fetched fetched;
  EXPECT_THAT(FetchAll(*data.train, fetched), IsOk());
  std::vector<float> batch(data.train->size() * data.types[0].size());
  Batcher({.held = data.types[0],
           .normalization = ResolveNormalization(asked, data).value(),
           .augmentation = augmentation,
           .image = data.types[0].shape()})
      .Gather(fetched.samples, key, batch.data());
  return batch;
}

class BatchTest : public testing::Test {
 protected:
  int Between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }

  Shape AnyShape() {
    if (Between(0, 2) == 0) return {.channels = Between(1, 40)};
    return {.channels = Between(1, 4), .height = Between(1, 9), .width = Between(2, 9)};
  }

  std::vector<float> AnyValues(int64_t count, DType type) {
    std::vector<float> values(count);
    for (float& value : values)
      value = type == DType::kUInt8 ? Between(0, 255) : Between(-9999, 9999) / 7.0F;
    return values;
  }

  std::vector<double> AnyNumbers(int count) {
    std::vector<double> numbers(count);
    for (double& number : numbers) number = Between(1, 999) / 1000.0;
    return numbers;
  }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
};

TEST_F(BatchTest, ScalesEveryByteByDefaultAsToTensorAndNormalizeDo) {
  std::vector<float> bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  const std::vector<float> batch = Gathered(Holding({.channels = 256}, DType::kUInt8, bytes), {});
  for (int byte = 0; byte < 256; ++byte) EXPECT_EQ(batch[byte], (bytes[byte] / 255 - 0.5F) / 0.5F);
}

TEST_F(BatchTest, AppliesTheGivenNumbersByChannelToTheBit) {
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = AnyShape();
    const DType type = trial % 2 == 0 ? DType::kUInt8 : DType::kFloat32;
    const std::vector<float> values = AnyValues(Between(1, 5) * shape.size(), type);
    const std::vector<double> mean = AnyNumbers(Between(0, 1) == 0 ? 1 : shape.channels);
    const std::vector<double> deviation = AnyNumbers(Between(0, 1) == 0 ? 1 : shape.channels);
    std::vector<float> expected = values;
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t channel = i / shape.plane() % shape.channels;
      if (type == DType::kUInt8) expected[i] /= 255;
      expected[i] -= static_cast<float>(mean[channel % mean.size()]);
      expected[i] /= static_cast<float>(deviation[channel % deviation.size()]);
    }
    const LoadedData data = Holding(shape, type, values);
    ASSERT_EQ(Gathered(data, Asking(Normalization::GIVEN, mean, deviation)), expected) << trial;
    ASSERT_EQ(Gathered(data, Asking(Normalization::NONE)), values) << trial;
    ASSERT_EQ(Gathered(data, {}) == values, type == DType::kFloat32) << trial;
  }
}

TEST_F(BatchTest, StandardizesEachChannelAlikeHoweverTheSplitIsCut) {
  for (int trial = 0; trial < 40; ++trial) {
    const Shape shape = AnyShape();
    const DType type = trial % 2 == 0 ? DType::kUInt8 : DType::kFloat32;
    const std::vector<float> values = AnyValues(Between(8, 30) * shape.size(), type);
    const Normalization standard = Asking(Normalization::STANDARD);
    const std::vector<float> batch = Gathered(Holding(shape, type, values), standard);
    ASSERT_EQ(Gathered(Holding(shape, type, values, Between(1, 7)), standard), batch);

    std::vector<double> mean(shape.channels);
    std::vector<double> square(shape.channels);
    for (size_t i = 0; i < batch.size(); ++i) {
      const double share = static_cast<double>(shape.channels) / batch.size();
      mean[i / shape.plane() % shape.channels] += share * batch[i];
      square[i / shape.plane() % shape.channels] += share * batch[i] * batch[i];
    }
    EXPECT_THAT(mean, testing::Each(testing::DoubleNear(0, 1e-5)));
    EXPECT_THAT(square, testing::Each(testing::DoubleNear(1, 1e-5)));
  }
}

TEST_F(BatchTest, StandardizesAConstantColumnAndOneFarFromZero) {
  const std::vector<float> values = {0.1F, 1e7F - 1, 0.1F, 1e7F + 1};
  EXPECT_THAT(
      Gathered(Holding({.channels = 2}, DType::kFloat32, values), Asking(Normalization::STANDARD)),
      testing::ElementsAre(0, -1, 0, 1));
}

TEST_F(BatchTest, RefusesNumbersThatDoNotSuitTheData) {
  const LoadedData data = Holding({.channels = 3}, DType::kUInt8, AnyValues(6, DType::kUInt8));
  const auto given = [&](const std::vector<double>& mean, const std::vector<double>& deviation) {
    return ResolveNormalization(Asking(Normalization::GIVEN, mean, deviation), data);
  };
  EXPECT_THAT(given({0, 0}, {1}), IsRefused("--normalize", "3 channels"));
  EXPECT_THAT(given({0}, {}), IsRefused("--normalize", "0 of std"));
  EXPECT_THAT(given({1e39}, {1}), IsRefused("--normalize", "mean"));
  for (const double deviation : {0.0, -1.0, 1e-40, std::nan("")}) {
    EXPECT_THAT(given({0}, {deviation}), IsRefused("--normalize", "std"));
  }
}

TEST_F(BatchTest, ASavedNormalizationIsKeptOnOtherData) {
  const auto any = [&](DType type) { return Holding({.channels = 3}, type, AnyValues(30, type)); };
  const Normalization saved =
      ResolveNormalization(Asking(Normalization::STANDARD), any(DType::kUInt8)).value();
  EXPECT_EQ(ResolveNormalization(saved, any(DType::kUInt8))->SerializeAsString(),
            saved.SerializeAsString());
  EXPECT_THAT(ResolveNormalization(saved, any(DType::kFloat32)), IsRefused("trained on bytes"));

  const Normalization of_floats = ResolveNormalization({}, any(DType::kFloat32)).value();
  EXPECT_THAT(NormalizationNotes(of_floats, any(DType::kFloat32)), testing::IsEmpty());
  EXPECT_THAT(NormalizationNotes(of_floats, any(DType::kUInt8)),
              testing::ElementsAre(testing::HasSubstr("trained on floats")));
}

// A window of the image, once that is padded with raw zeros, and then its mirror image.
std::vector<float> CroppedAndFlipped(const Shape& shape, std::span<const float> image, int dy,
                                     int dx, bool flip) {
  std::vector<float> result;
  for (int channel = 0; channel < shape.channels; ++channel) {
    for (int y = dy; y < shape.height + dy; ++y) {
      for (int column = 0; column < shape.width; ++column) {
        const int x = dx + (flip ? shape.width - 1 - column : column);
        const bool inside = y >= 0 && y < shape.height && x >= 0 && x < shape.width;
        result.push_back(inside ? image[(channel * shape.height + y) * shape.width + x] : 0);
      }
    }
  }
  return result;
}

TEST_F(BatchTest, CropsAndFlipsGiveEveryWindowOfThePaddedImageAndNothingElse) {
  for (int trial = 0; trial < 8; ++trial) {
    const Shape shape = {
        .channels = Between(2, 3), .height = Between(3, 6), .width = Between(3, 6)};
    const int padding = Between(0, 2);
    const bool flip = trial % 2 == 0;
    const Normalization given = Asking(Normalization::GIVEN, AnyNumbers(shape.channels), {0.25});
    const std::vector<float> image = AnyValues(shape.size(), DType::kUInt8);
    std::set<std::vector<float>> windows;
    for (int dy = -padding; dy <= padding; ++dy) {
      for (int dx = -padding; dx <= padding; ++dx) {
        for (const bool flipped : {false, flip}) {
          windows.insert(Gathered(
              Holding(shape, DType::kUInt8, CroppedAndFlipped(shape, image, dy, dx, flipped)),
              given));
        }
      }
    }
    const LoadedData data = Holding(shape, DType::kUInt8, image);
    std::set<std::vector<float>> drawn;
    for (int seed = 0; seed < 600; ++seed) {
      drawn.insert(Gathered(data, given, Augmenting(padding, flip, 0),
                            RandomKey(seed, RandomUse::kAugmentation)));
    }
    EXPECT_EQ(drawn, windows) << trial;
  }
}

TEST_F(BatchTest, ErasesOneRectangleAsOftenAndAsLargeAsRandomErasingDoes) {
  constexpr int kImages = 1000;
  constexpr int kSide = 20;
  const Shape shape = {.channels = 2, .height = kSide, .width = kSide};
  const LoadedData data =
      Holding(shape, DType::kUInt8, std::vector<float>(kImages * shape.size(), 255));
  const std::vector<float> batch =
      Gathered(data, {}, Augmenting(0, false, 0.4), RandomKey(1, RandomUse::kAugmentation));
  int erased = 0;
  double shares = 0;
  for (const float* image = batch.data(); image != batch.data() + batch.size();
       image += shape.size()) {
    ASSERT_TRUE(std::equal(image, image + shape.plane(), image + shape.plane()));
    std::set<int> rows;
    std::set<int> columns;
    for (int i = 0; i < shape.plane(); ++i) {
      if (image[i] != 0) continue;
      rows.insert(i / kSide);
      columns.insert(i % kSide);
    }
    if (rows.empty()) continue;
    const int area =
        (*rows.rbegin() - *rows.begin() + 1) * (*columns.rbegin() - *columns.begin() + 1);
    ASSERT_EQ(std::count(image, image + shape.plane(), 0), area);
    ++erased;
    shares += static_cast<double>(area) / shape.plane();
  }
  EXPECT_NEAR(erased, 0.4 * kImages, 50);
  EXPECT_NEAR(shares / erased, (0.02 + 0.33) / 2, 0.02);
}

TEST_F(BatchTest, OnlyAKeyAugmentsAndItAloneDecides) {
  const Shape shape = {.channels = 1, .height = 8, .width = 8};
  const LoadedData data = Holding(shape, DType::kUInt8, AnyValues(9 * shape.size(), DType::kUInt8));
  const auto with = [&](std::optional<RandomKey> key) {
    return Gathered(data, {}, Augmenting(2, true, 0.5), key);
  };
  const RandomKey key(7, RandomUse::kAugmentation);
  EXPECT_EQ(with(std::nullopt), Gathered(data, {}));
  EXPECT_EQ(with(key), with(key));
  EXPECT_NE(with(key), with(key.Child(0)));
}

TEST_F(BatchTest, RefusesAnAugmentationThatDoesNotSuitTheSamples) {
  const Shape image = {.channels = 1, .height = 4, .width = 6};
  EXPECT_THAT(CheckAugmentation(Augmenting(3, true, 1), image), IsOk());
  EXPECT_THAT(CheckAugmentation(Augmenting(4, false, 0), image), IsRefused("--crop", "0 to 3"));
  EXPECT_THAT(CheckAugmentation(Augmenting(-1, false, 0), image), IsRefused("--crop"));
  EXPECT_THAT(CheckAugmentation(Augmenting(0, false, std::nan("")), image), IsRefused("--erase"));
  EXPECT_THAT(CheckAugmentation({}, {.channels = 9}), IsOk());
  EXPECT_THAT(CheckAugmentation(Augmenting(0, true, 0), {.channels = 9}),
              IsRefused("--flip", "flat"));
}

TEST(AugmentationTest, AMaskIsIgnoredWhereItsImageIsPadding) {
  constexpr float kIgnored = 255;
  const Shape shape = {.channels = 1, .height = 5, .width = 7};
  const proto::Augmentation augmentation = Augmenting(3, /*flip=*/true, 0);
  int64_t padded = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const RandomKey key(seed, RandomUse::kAugmentation);
    std::vector<float> image(shape.size());
    std::iota(image.begin(), image.end(), 1.0F);
    std::vector<float> mask = image;
    Augment(augmentation, shape, std::vector{0.0F}, key, image.data());
    MoveMap(augmentation, shape, {.height = 5, .width = 7, .padding = kIgnored}, key, mask.data());
    padded += std::ranges::count(image, 0.0F);
    std::ranges::replace(image, 0.0F, kIgnored);
    EXPECT_EQ(mask, image);
  }
  EXPECT_GT(padded, 0);
}

}  // namespace
}  // namespace podring
