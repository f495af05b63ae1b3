#include "data/sampling/checksums.h"

#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "common/split_checksums.h"

namespace podring {
namespace {

// 4 GB of bytes that take no room, with two classes.
class VastSource final : public RandomAccessSource {
 public:
  static constexpr int64_t kSamples = 40'000;
  static constexpr int kValues = 100'000;

  struct Edits {
    int64_t relabelled = -1;
    Range repainted;
    std::optional<uint32_t> prepared_crc32c;
    std::optional<uint32_t> file_sizes_crc32c;
  };

  explicit VastSource(Edits edits)
      : RandomAccessSource({.dims = {kValues},
                            .samples = kSamples,
                            .type = ValueType::kByte,
                            .classes = 2,
                            .labels_apart = true,
                            .prepared_crc32c = edits.prepared_crc32c,
                            .file_sizes_crc32c = edits.file_sizes_crc32c}),
        edits_(edits) {}

  absl::StatusOr<Samples> Read(Range range) const override {
    samples_read_ += range.size();
    Samples run = {.labels = *ReadLabels(range)};
    for (int64_t i = range.begin; i < range.end; ++i) {
      run.values.resize(run.values.size() + kValues, edits_.repainted.contains(i) ? 1 : 0);
    }
    return run;
  }

  absl::StatusOr<std::vector<int32_t>> ReadLabels(Range range) const override {
    std::vector<int32_t> labels(range.size());
    if (range.contains(edits_.relabelled)) labels[edits_.relabelled - range.begin] = 1;
    return labels;
  }

  int64_t samples_read() const { return samples_read_; }

 private:
  Edits edits_;
  mutable std::atomic<int64_t> samples_read_ = 0;
};

proto::SplitChecksums VastChecksums(VastSource::Edits edits) {
  const auto source = std::make_shared<VastSource>(edits);
  const Reader reader(source, source->description(), {.shape = {.channels = VastSource::kValues}});
  const std::optional<SampleSums> whole = SumIfAffordable(reader, ValueType::kByte, 1).value();
  proto::SplitChecksums checksums = ChecksumsOf(reader, *StreamedSplit(reader, ValueType::kByte),
                                                ValueType::kByte, /*labelled=*/true, whole)
                                        .value();
  EXPECT_LE(source->samples_read(), 64);
  return checksums;
}

TEST(ChecksumsTest, TellsAVastSplitFromAnotherByFewOfItsSamples) {
  const proto::SplitChecksums plain = VastChecksums({});
  EXPECT_EQ(DifferingPart(plain, VastChecksums({})), std::nullopt);
  EXPECT_EQ(DifferingPart(plain, VastChecksums({.relabelled = 12'345})), "labels");
  EXPECT_EQ(DifferingPart(plain, VastChecksums({.repainted = {.begin = 9'000, .end = 9'700}})),
            "values");
}

TEST(ChecksumsTest, ComparesWhatIsKnownWithoutReadingOnlyWithItsLike) {
  const proto::SplitChecksums prepared = VastChecksums({.prepared_crc32c = 1});
  const proto::SplitChecksums images = VastChecksums({.file_sizes_crc32c = 2});
  EXPECT_EQ(DifferingPart(prepared, images), std::nullopt);
  EXPECT_EQ(DifferingPart(prepared, VastChecksums({.prepared_crc32c = 3})), "values");
  EXPECT_EQ(DifferingPart(images, VastChecksums({.file_sizes_crc32c = 3})), "values");
}

}  // namespace
}  // namespace podring
