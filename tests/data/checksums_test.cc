#include "data/sampling/checksums.h"

#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "common/split_checksums.h"
#include "tests/data/samples.h"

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
      : RandomAccessSource({.columns = {{.dims = {kValues},
                                         .role = Column::Role::kSamples,
                                         .image_bits = 8,
                                         .bytes = true},
                                        {.role = Column::Role::kLabel}},
                            .samples = kSamples,
                            .classes = 2,
                            .columns_apart = true,
                            .prepared_crc32c = edits.prepared_crc32c,
                            .file_sizes_crc32c = edits.file_sizes_crc32c}),
        edits_(edits) {}

  absl::StatusOr<Batch> Read(Range range, const Selection& selection) const override {
    Batch run = {.size = range.size()};
    for (const Selected& field : selection) {
      const bool labels = field.type == proto::Field::CLASS;
      Values& values =
          run.fields.emplace_back(Values{.dtype = labels ? DType::kInt32 : DType::kUInt8});
      for (int64_t i = range.begin; i < range.end; ++i) {
        if (labels) *values.Add<int32_t>(1) = i == edits_.relabelled ? 1 : 0;
        if (!labels)
          std::fill_n(values.Add<uint8_t>(kValues), kValues, edits_.repainted.contains(i) ? 1 : 0);
      }
      if (!labels) samples_read_ += range.size();
    }
    return run;
  }

  int64_t samples_read() const { return samples_read_; }

 private:
  Edits edits_;
  mutable std::atomic<int64_t> samples_read_ = 0;
};

proto::SplitChecksums VastChecksums(VastSource::Edits edits) {
  const auto source = std::make_shared<VastSource>(edits);
  const Reader reader = ReaderOf(source).value();
  const std::vector<TensorType> types = {{.dtype = DType::kUInt8, .dims = {VastSource::kValues}},
                                         {.dtype = DType::kInt32}};
  const int64_t glanced_at = source->samples_read();
  const std::optional<SampleSums> whole = SumIfAffordable(reader, types, 1).value();
  proto::SplitChecksums checksums =
      ChecksumsOf(reader, *StreamedSplit(reader, types), types, whole).value();
  EXPECT_LE(source->samples_read() - glanced_at, 64);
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
