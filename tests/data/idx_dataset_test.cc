#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <random>

#include "data/labels.h"
#include "data/sampling/load.h"
#include "tests/data/loading.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

namespace fs = std::filesystem;

using testing::ElementsAre;

constexpr const char* kTrainImages = "train-images-idx3-ubyte";
constexpr const char* kTrainLabels = "train-labels-idx1-ubyte";
constexpr const char* kTestImages = "t10k-images-idx3-ubyte";
constexpr const char* kTestLabels = "t10k-labels-idx1-ubyte";

std::string Words(const std::vector<uint32_t>& words) {
  std::string bytes;
  for (const uint32_t word : words) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(word >> shift);
  }
  return bytes;
}

std::string Images(uint32_t count, uint32_t height = 2, uint32_t width = 3) {
  return Words({2051, count, height, width}) + std::string(count * height * width, 'p');
}

std::string Labels(const std::vector<uint8_t>& labels) {
  return Words({2049, static_cast<uint32_t>(labels.size())}) +
         std::string(labels.begin(), labels.end());
}

std::string Gzip(std::string bytes) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_COMPRESSION, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

auto Refused(const std::string& file, const std::string& cause) {
  return FailsWith(absl::StatusCode::kInvalidArgument, file, cause);
}

auto Missing(const std::string& file, const std::string& cause) {
  return FailsWith(absl::StatusCode::kNotFound, file, cause);
}

class DatasetTest : public ScratchFolderTest {
 protected:
  void WriteTrain(const std::string& folder, uint32_t samples = 3) const {
    std::vector<uint8_t> labels(samples);
    labels.back() = 2;
    Write(folder + kTrainImages, Images(samples));
    Write(folder + kTrainLabels, Labels(labels));
  }

  void WriteBothSplits() const {
    WriteTrain("");
    Write(kTestImages, Images(2));
    Write(kTestLabels, Labels({2, 1}));
  }

  absl::StatusOr<Contents> Load(int64_t max_bytes = kAmpleBytes) const {
    return LoadContents(SpecOf(root_), max_bytes);
  }

  // Loads a good dataset with one file replaced.
  absl::Status LoadWith(const std::string& name, std::string_view contents) const {
    WriteBothSplits();
    Write(name, contents);
    return Load().status();
  }
};

TEST_F(DatasetTest, RandomDatasetsRoundTrip) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 20; ++trial) {
    SCOPED_TRACE(trial);
    // The first two are larger than any buffer of the reader.
    const uint32_t side = trial < 2 ? 600 : 1 + random() % 9;
    const uint32_t width = side + random() % 3;
    const uint32_t count = trial < 2 ? 4 : 1 + random() % 30;
    std::vector<uint8_t> pixels(count * side * width);
    std::vector<uint8_t> labels(count);
    for (uint8_t& pixel : pixels) pixel = random();
    for (uint8_t& label : labels) label = random() % 10;
    const std::string images =
        Words({2051, count, side, width}) + std::string(pixels.begin(), pixels.end());
    Write(kTrainImages, trial % 2 == 0 ? images : Gzip(images));
    Write(kTrainLabels, trial % 3 == 0 ? Labels(labels) : Gzip(Labels(labels)));

    const absl::StatusOr<Contents> dataset = Load();
    ASSERT_THAT(dataset, IsOk());
    EXPECT_EQ(dataset->shape, (Shape{1, static_cast<int>(side), static_cast<int>(width)}));
    EXPECT_EQ(dataset->classes, std::ranges::max(labels) + 1);
    EXPECT_TRUE(dataset->train.values == pixels);
    EXPECT_TRUE(std::ranges::equal(dataset->train.labels, labels));
    EXPECT_EQ(dataset->test.size(), 0);
  }
}

TEST_F(DatasetTest, TakesAnySpellingFromAReadOnlyFolderByUri) {
  Write("train-images.idx3-ubyte", Images(3));
  Write("TRAIN-LABELS-IDX1-UBYTE.GZ", Gzip(Labels({0, 1, 2})));
  Write("T10k-Images.idx3-ubyte.gz", Gzip(Images(2)));
  Write("test-labels-idx1-ubyte", Labels({2, 1}));
  fs::create_directory(root_ / kTrainImages);
  fs::permissions(root_, fs::perms::owner_read | fs::perms::owner_exec);
  const absl::StatusOr<Contents> dataset = LoadContents(SpecOf("file://" + root_.string()));
  fs::permissions(root_, fs::perms::owner_all);
  ASSERT_THAT(dataset, IsOk());
  EXPECT_THAT(dataset->train.labels, ElementsAre(0, 1, 2));
  EXPECT_THAT(dataset->test.labels, ElementsAre(2, 1));
  EXPECT_EQ(dataset->test.values, std::vector<uint8_t>(12, 'p'));
}

TEST_F(DatasetTest, PrefersTheUnpackedCopy) {
  WriteBothSplits();
  Write(std::string(kTrainImages) + ".gz", "never read");
  EXPECT_THAT(Load(), IsOk());
}

TEST_F(DatasetTest, LooksWhereTorchvisionPutsFiles) {
  WriteTrain("MNIST/raw/", 1);
  EXPECT_EQ(Load().value().train.size(), 1);
  EXPECT_EQ(LoadContents(SpecOf(root_ / "MNIST")).value().train.size(), 1);
  WriteTrain("KMNIST/raw/", 2);
  EXPECT_THAT(Load(), Refused("KMNIST", "several datasets"));
  WriteTrain("FashionMNIST/raw/", 3);
  EXPECT_EQ(Load().value().train.size(), 3);
  WriteTrain("", 4);
  EXPECT_EQ(Load().value().train.size(), 4);
}

TEST_F(DatasetTest, ReadsGzipMembersInTurn) {
  const std::string images = Images(3);
  EXPECT_THAT(LoadWith(kTrainImages, Gzip(images.substr(0, 7)) + Gzip(images.substr(7))), IsOk());
}

TEST_F(DatasetTest, TakesTheDensestGzip) {
  Write(kTrainImages, Gzip(Images(1, 4000, 4000)));
  Write(kTrainLabels, Labels({0}));
  EXPECT_THAT(Load().status(), IsOk());
}

TEST_F(DatasetTest, WideLabelsAllowMoreThan256Classes) {
  WriteBothSplits();
  Write(kTrainLabels, Words({0x0c01, 3, 0, 70'000, 5}));
  Write(kTestLabels, Words({0x0b01, 2, 300 << 16 | 1}));
  const absl::StatusOr<Contents> dataset = Load();
  ASSERT_THAT(dataset, IsOk());
  EXPECT_EQ(dataset->classes, 70'001);
  EXPECT_THAT(dataset->test.labels, ElementsAre(300, 1));
  EXPECT_THAT(LoadWith(kTestLabels, Words({0x0b01, 2, 0xffff})), Refused(kTestLabels, "label -1"));
  EXPECT_THAT(LoadWith(kTrainLabels, Words({0x0c01, 3, 0, 0x7fffffff, 0})),
              Refused(kTrainLabels, "out of range"));
}

TEST_F(DatasetTest, NamesWhatIsMissing) {
  EXPECT_THAT(LoadContents(SpecOf(root_ / "absent")), Missing("absent", "no such"));
  EXPECT_THAT(Load(), Missing(kTrainImages, "podring data fetch"));
  for (const char* name : {kTrainImages, kTrainLabels, kTestImages, kTestLabels}) {
    WriteBothSplits();
    fs::remove(root_ / name);
    EXPECT_THAT(Load(), Missing(name, "is missing"));
  }
}

TEST_F(DatasetTest, TakesTheImagesFileButNothingElseOfItsName) {
  WriteBothSplits();
  EXPECT_THAT(LoadContents(SpecOf(root_ / kTrainImages)), IsOk());
  fs::remove(root_ / kTrainImages);
  ASSERT_EQ(mkfifo((root_ / kTrainImages).c_str(), 0600), 0);
  EXPECT_THAT(Load(), Refused(kTrainImages, "pipe"));
  fs::remove(root_ / kTrainImages);
  fs::create_directory(root_ / kTrainImages);
  EXPECT_THAT(Load(), Refused(kTrainImages, "is a folder"));
}

TEST_F(DatasetTest, SaysWhatAFileWithTheWrongMagicIs) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"<?xml version=\"1.0\"?><Error>AccessDenied</Error>", "error page"},
      {"\n<!DOCTYPE html>", "error page"},
      {Labels({0, 1, 2}), "holds labels"},
      {Gzip(Gzip(Images(3))), "gzipped twice"},
      {"something else", "magic number 0x736f6d65"},
  };
  for (const auto& [contents, cause] : cases) {
    EXPECT_THAT(LoadWith(kTrainImages, contents), Refused(kTrainImages, cause));
  }
}

TEST_F(DatasetTest, RefusesFilesThatDisagree) {
  EXPECT_THAT(LoadWith(kTrainImages, Images(4)), Refused(kTrainLabels, "3 labels for the 4"));
  EXPECT_THAT(LoadWith(kTestLabels, Labels({0})), Refused(kTestLabels, "1 labels for the 2"));
  EXPECT_THAT(LoadWith(kTestImages, Images(2, 3, 2)), Refused(kTestImages, "1x3x2"));
  EXPECT_THAT(LoadWith(kTestLabels, Labels({0, 3})),
              Refused(kTestLabels, "label 3 of sample 1 is out of range"));
}

TEST_F(DatasetTest, RefusesAnEmptyTrainingSplit) {
  EXPECT_THAT(LoadWith(kTrainImages, Images(3, 0, 3)), Refused(kTrainImages, "is empty"));
  Write(kTrainImages, Images(0));
  Write(kTrainLabels, Labels({}));
  EXPECT_THAT(Load(), Refused(kTrainImages, "is empty"));
}

TEST_F(DatasetTest, RefusesAHugeClaimFromTheHeaderAlone) {
  for (const uint32_t size : {100'000U, 0x80000000U, 0xffffffffU}) {
    const std::string header = Words({2051, size, size, size});
    EXPECT_THAT(LoadWith(kTrainImages, header), Refused(kTrainImages, "more than it can hold"));
    EXPECT_THAT(LoadWith(kTestImages, Gzip(header)), Refused(kTestImages, "more than it can hold"));
  }
}

TEST_F(DatasetTest, RefusesAGzippedFileThatDoesNotFit) {
  Write(kTrainImages, Gzip(Images(3)));
  Write(kTrainLabels, Labels({0, 1, 2}));
  constexpr int64_t kBytes = 3 * (6 + sizeof(int64_t) + sizeof(int32_t));
  EXPECT_THAT(Load(kBytes), IsOk());
  EXPECT_THAT(Load(kBytes - 1), Refused(kTrainImages, "podring data prepare"));
}

TEST_F(DatasetTest, RefusesEveryTruncation) {
  const std::string images = Images(3);
  const std::string packed = Gzip(images);
  for (size_t size = 0; size < images.size(); ++size) {
    const std::string cut = images.substr(0, size);
    EXPECT_THAT(LoadWith(kTrainImages, cut), Refused(kTrainImages, "truncated")) << size;
    EXPECT_THAT(LoadWith(kTrainImages, Gzip(cut)), Refused(kTrainImages, "truncated")) << size;
  }
  for (size_t size = 0; size < packed.size(); ++size) {
    EXPECT_THAT(LoadWith(kTrainImages, packed.substr(0, size)), Refused(kTrainImages, "truncated"))
        << size;
  }
}

TEST_F(DatasetTest, RefusesTrailingBytesAndABadChecksum) {
  EXPECT_THAT(LoadWith(kTrainImages, Images(3) + "x"), Refused(kTrainImages, "trailing"));
  EXPECT_THAT(LoadWith(kTrainImages, Gzip(Images(3) + "x")), Refused(kTrainImages, "trailing"));
  EXPECT_THAT(LoadWith(kTrainImages, Gzip(Images(3)) + "junk"), Refused(kTrainImages, "gzip"));
  std::string packed = Gzip(Images(3));
  packed[packed.size() - 8] ^= 1;
  EXPECT_THAT(LoadWith(kTrainImages, packed), Refused(kTrainImages, "incorrect data check"));
}

TEST_F(DatasetTest, AFlippedByteIsRefusedOrLeavesAConsistentDataset) {
  const std::vector<std::pair<std::string, std::string>> files = {
      {kTrainImages, Images(3)},
      {kTrainLabels, Labels({0, 1, 2})},
      {kTestImages, Gzip(Images(2))},
      {kTestLabels, Labels({2, 1})},
  };
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 400; ++trial) {
    SCOPED_TRACE(trial);
    auto [name, contents] = files[trial % files.size()];
    const size_t place = random() % contents.size();
    contents[place] ^= 1 + random() % 255;
    WriteBothSplits();
    Write(name, contents);
    const absl::StatusOr<Contents> dataset = Load();
    if (!dataset.ok()) {
      EXPECT_THAT(dataset, Refused(root_, "; "));
      continue;
    }
    EXPECT_EQ(dataset->test.values, std::vector<uint8_t>(12, 'p'));
    for (const Samples* split : {&dataset->train, &dataset->test}) {
      EXPECT_EQ(std::ssize(split->values), split->size() * dataset->shape.size());
      EXPECT_LT(std::ranges::max(split->labels), dataset->classes);
    }
  }
}

TEST_F(DatasetTest, NamesTheFileOfAStrayTrainingLabel) {
  Write(kTrainImages, Images(7));
  Write(kTrainLabels, Labels({0, 1, 0, 200, 1, 0, 1}));
  EXPECT_THAT(Load(), Refused(kTrainLabels, "label 200 of sample 3 is out of range"));
}

std::vector<int32_t> Balanced(int classes, int samples) {
  std::vector<int32_t> labels(samples);
  for (int i = 0; i < samples; ++i) labels[i] = i % classes;
  return labels;
}

absl::StatusOr<int> Count(std::span<const int32_t> labels) {
  LabelCounts counts;
  counts.Add(labels);
  return counts.CountClasses();
}

TEST(CountClassesTest, RefusesOneCorruptLabelInATenClassSet) {
  for (const int32_t stray : {10, 11, 19, 200, 255}) {
    std::vector<int32_t> labels = Balanced(10, 300);
    labels[17] = stray;
    EXPECT_THAT(Count(labels), Refused("sample 17", "out of range")) << stray;
  }
}

TEST(CountClassesTest, TakesSmallSubsetsAndUnusedClasses) {
  EXPECT_THAT(Count(std::vector{9}), IsOkAndHolds(10));
  EXPECT_THAT(Count(std::vector{7, 9, 7, 9, 7, 9}), IsOkAndHolds(10));
  EXPECT_THAT(Count(std::vector{3, 99, 41, 3}), IsOkAndHolds(100));
  EXPECT_THAT(Count(Balanced(256, 256)), IsOkAndHolds(256));
  std::vector<int32_t> letters = Balanced(26, 2600);  // EMNIST numbers them from 1.
  for (int32_t& label : letters) ++label;
  EXPECT_THAT(Count(letters), IsOkAndHolds(27));
}

TEST(FashionMnistTest, LoadsDebiansCopy) {
  const std::string folder = "/usr/share/datasets/fashion-mnist";
  if (!fs::exists(folder)) GTEST_SKIP() << "dataset-fashion-mnist is not installed";
  const absl::StatusOr<Contents> dataset = LoadContents(SpecOf(folder));
  ASSERT_THAT(dataset.status(), IsOk());
  EXPECT_EQ(dataset->shape, (Shape{1, 28, 28}));
  EXPECT_EQ(dataset->classes, 10);
  EXPECT_EQ(dataset->train.size(), 60'000);
  EXPECT_EQ(dataset->test.size(), 10'000);
  EXPECT_EQ(std::ranges::count(dataset->train.labels, 9), 6'000);
}

}  // namespace
}  // namespace podring
