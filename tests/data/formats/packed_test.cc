#include "data/formats/packed/packed.h"

#include <absl/strings/escaping.h>

#include <limits>

#include "tests/data/formats/record_files.h"

namespace podring {
namespace {

using testing::ElementsAre;

// Worked out from the layout in packed.h. Every later podring has to read it.
std::string Version1() {
  std::string bytes;
  EXPECT_TRUE(absl::HexStringToBytes(
      "504f4452494e471a01000000000000000100000002000000030000000a00000002000000000000001143e642"
      "070000000001020304ff3082ef54"
      "020000000908070605043e6a292a",
      &bytes));
  return bytes;
}

constexpr size_t kHeaderBytes = 44;
constexpr size_t kRecordBytes = 14;

class PackedTest : public RecordFilesTest {
 protected:
  absl::StatusOr<Rows> Read(const std::vector<std::string>& parts) {
    return ReadRows(ReaderOf(OpenPacked(Parts(parts))));
  }
  static std::string Part(const Classified& spec) {
    return Encode(NewPackedWriter, spec, RandomSamples(spec, 0));
  }
};

TEST_F(PackedTest, ReadsAndWritesVersion1) {
  const Samples samples{.values = {0, 1, 2, 3, 4, 255, 9, 8, 7, 6, 5, 4}, .labels = {7, 2}};
  const auto source = ReaderOf(OpenPacked(Parts({Version1()})));
  ASSERT_THAT(ReadRows(source), HasRows(RowsOf(samples)));
  const Description& description = source->description();
  EXPECT_THAT(source->schema().inputs(0).dims(), ElementsAre(1, 2, 3));
  EXPECT_EQ(description.columns[0].channels, Column::Channels::kFirst);
  EXPECT_EQ(description.samples, 2);
  EXPECT_TRUE(source->holds_bytes(0));
  EXPECT_EQ(description.classes, 10);
  EXPECT_EQ(Encode(NewPackedWriter, {.shape = {1, 2, 3}, .classes = 10, .samples = 2}, samples),
            Version1());
}

TEST_F(PackedTest, ReadsAnyRangeOfUnevenParts) {
  for (const DType type : {DType::kUInt8, DType::kFloat32}) {
    std::vector<std::string> parts = {""};
    Rows rows;
    for (const int count : {0, 3, 1, 0, 5, 0}) {
      const Classified spec{.shape = {3, 1, 3}, .type = type, .classes = 4, .samples = count};
      const Samples samples = RandomSamples(spec, count);
      parts.push_back(Encode(NewPackedWriter, spec, samples));
      if (count > 0) AddRows(samples, rows);
    }
    const auto source = ReaderOf(OpenPacked(Parts(parts)));
    ASSERT_THAT(ReadRows(source), HasRows(rows));
    for (int begin = 0; begin < 9; ++begin) {
      for (int end = begin + 1; end <= 9; ++end) {
        EXPECT_EQ(RowsOf(Samples::Of(source->Read({begin, end}).value())),
                  Rows(rows.begin() + begin, rows.begin() + end));
      }
    }
  }
}

TEST_F(PackedTest, OpensOnlyTheFirstPart) {
  const std::vector<storage::Entry> parts = Parts({Version1(), Version1()});
  std::filesystem::remove(root_ / "part-1");
  EXPECT_EQ(OpenPacked(parts).value()->description().samples, 4);
}

TEST_F(PackedTest, NoticesAnyChangedByteAndAnyTruncation) {
  for (size_t at = 0; at < Version1().size(); ++at) {
    std::string changed = Version1();
    changed[at] ^= 0x10;
    EXPECT_THAT(Read({changed}), IsRefused("part-0", "")) << at;
    if (at == 0) continue;
    EXPECT_THAT(Read({Version1(), Version1().substr(0, at)}), IsRefused("part-1", "truncated"))
        << at;
  }
}

TEST_F(PackedTest, NamesTheRecordThatIsCorruptOrOutOfPlace) {
  std::string changed = Version1();
  changed[kHeaderBytes + kRecordBytes + 5] ^= 1;
  EXPECT_THAT(Read({changed}), IsRefused("record 2, at byte 58", "checksum"));
  std::string swapped = Version1();
  std::ranges::rotate(std::span(swapped).subspan(kHeaderBytes),
                      std::span(swapped).subspan(kHeaderBytes).begin() + kRecordBytes);
  EXPECT_THAT(Read({swapped}), IsRefused("record 1", "checksum"));
  EXPECT_THAT(Read({Version1() + "x"}), IsRefused("part-0", "trailing bytes"));
}

TEST_F(PackedTest, RefusesANewerVersion) {
  std::string newer = Version1();
  newer[8] = 3;
  EXPECT_THAT(Read({newer}), IsRefused("version 3", "upgrade podring"));
  EXPECT_THAT(Read({Version1(), newer.replace(kHeaderBytes, 1, "x")}),
              IsRefused("part-1", "version 3"));
}

TEST_F(PackedTest, RefusesPartsOfAnotherDataset) {
  EXPECT_THAT(Read({Version1(), Part({.shape = {1, 3, 2}, .classes = 10, .samples = 2})}),
              IsRefused("part-1: holds 1x3x2 bytes", "1x2x3"));
  EXPECT_THAT(Read({Version1(), Part({.shape = {1, 2, 4}, .classes = 10, .samples = 2})}),
              IsRefused("part-1: holds 1x2x4 bytes", "1x2x3"));
  EXPECT_THAT(Read({Version1(), "label,a\n"}), IsRefused("part-1", "not a packed file"));
  EXPECT_THAT(Read({Part({.shape = {1, 2, 3}, .classes = 1})}), IsRefused("part-0", "no samples"));
}

TEST_F(PackedTest, RefusesBadSamplesUnderGoodChecksums) {
  const Classified spec{.shape = {3, 1, 1}, .type = DType::kFloat32, .classes = 2, .samples = 1};
  for (int i = 0; i < 3; ++i) {
    Samples samples = RandomSamples(spec, 0);
    samples.floats()[i] = -std::numeric_limits<float>::infinity();
    EXPECT_THAT(Read({Encode(NewPackedWriter, spec, samples)}), IsRefused("record 1", "has -inf"));
  }
  Samples samples = RandomSamples(spec, 0);
  samples.labels[0] = 2;
  EXPECT_THAT(Read({Encode(NewPackedWriter, spec, samples)}), IsRefused("record 1", "label 2"));
}

}  // namespace
}  // namespace podring
