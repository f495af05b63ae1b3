#include "data/formats/tfrecord/tfrecord.h"

#include <cmath>
#include <variant>

#include "data/formats/tfrecord/framing.h"
#include "proto/example.pb.h"
#include "tests/data/formats/record_files.h"

namespace podring {
namespace {

using testing::ElementsAre;
using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Features = std::vector<std::pair<std::string, std::variant<Ints, Floats, std::string>>>;

std::string Record(const Features& features) {
  proto::Example example;
  for (const auto& [name, values] : features) {
    proto::Example::Entry& entry = *example.mutable_features()->add_feature();
    entry.set_key(name);
    proto::Example::Feature& feature = *entry.mutable_value();
    if (const auto* ints = std::get_if<Ints>(&values)) {
      feature.mutable_int64_list()->mutable_value()->Add(ints->begin(), ints->end());
    } else if (const auto* floats = std::get_if<Floats>(&values)) {
      feature.mutable_float_list()->mutable_value()->Add(floats->begin(), floats->end());
    } else {
      feature.mutable_bytes_list()->add_value(std::get<std::string>(values));
    }
  }
  std::string file;
  tfrecord::AppendRecord(example.SerializeAsString(), file);
  return file;
}

// A record with the label 1.
std::string Labelled(Features features) {
  features.emplace_back("label", Ints{1});
  return Record(features);
}

class TfRecordTest : public RecordFilesTest {
 protected:
  absl::StatusOr<Rows> Read(const std::string& file, const char* label = "") {
    return ReadRows(ReaderOf(OpenTfRecord(Parts({file})), label));
  }
  std::vector<int64_t> Dims(const std::string& file) {
    return std::ranges::max(OpenTfRecord(Parts({file})).value()->description().columns, {},
                            &Column::size)
        .dims;
  }
};

TEST_F(TfRecordTest, FindsTheValuesAmongMetadata) {
  for (const Features& features : {
           Features{{"image", Ints{7, 200}}},
           Features{{"data", Floats{7, 200}}, {"weight", Floats{0.5}}, {"file", "a.png"}},
           Features{{"raw", "\x07\xc8"}, {"format", "raw"}},
           Features{{"image/encoded", "\x07\xc8"}, {"image/box", Floats{1, 2, 3, 4}}},
           Features{{"p10", Floats{200}}, {"p2", Ints{7}}},
       }) {
    EXPECT_THAT(Read(Labelled(features)), HasRows(Rows{{1, 7, 200}})) << features[0].first;
  }
}

TEST_F(TfRecordTest, WidensBytesWhenAValueIsNone) {
  EXPECT_THAT(Read(Labelled({{"x", Ints{1, 2}}}) + Labelled({{"x", Ints{-1, 256}}})),
              HasRows(Rows{{1, 1, 2}, {1, -1, 256}}));
}

TEST_F(TfRecordTest, TakesTheShapeFromMetadataThatFits) {
  const auto sized = [](int count, int depth) {
    return Labelled(
        {{"image", Ints(count)}, {"height", Ints{2}}, {"width", Ints{4}}, {"depth", Ints{depth}}});
  };
  EXPECT_THAT(Dims(sized(24, 3)), ElementsAre(2, 4, 3));
  EXPECT_THAT(Dims(sized(8, 0)), ElementsAre(2, 4, 1));
  EXPECT_THAT(Dims(sized(9, 1)), ElementsAre(9));
}

TEST_F(TfRecordTest, FindsOrAsksForTheLabel) {
  const Features image = {{"image", Ints{7, 8}}};
  EXPECT_THAT(Read(Record({image[0], {"image/class/label", Ints{3}}})), HasRows(Rows{{3, 7, 8}}));
  const std::string two = Record({image[0], {"fine/label", Ints{3}}, {"coarse/label", Ints{1}}});
  EXPECT_THAT(Read(two), IsRefused("'coarse/label', 'fine/label'", "--label-column"));
  EXPECT_THAT(Read(two, "fine/label"), HasRows(Rows{{3, 7, 8}}));
  EXPECT_THAT(Read(two, "kind"), IsRefused("no column 'kind'", "'image'"));
  EXPECT_THAT(Read(Record(image)), IsRefused("no column named 'label'", "--label-column"));
  EXPECT_THAT(Read(Record({image[0], {"label", "cat"}})), IsRefused("'label'", "holds text"));
  EXPECT_THAT(Read(Record({image[0], {"label", Ints{1, 1}}})), IsRefused("record 1", "2 numbers"));
  EXPECT_THAT(Read(Record({image[0], {"label", Ints{-1}}})), IsRefused("record 1", "label -1"));
}

TEST_F(TfRecordTest, NeverTakesOtherBytesForPixels) {
  const auto image = [](const std::string& bytes) { return Labelled({{"image", bytes}}); };
  const std::string png = "\x89PNG\r\n\x1a\nxxxxxxxx";
  EXPECT_THAT(Read(image(png)), IsRefused("'image'", "corrupt PNG"));
  EXPECT_THAT(Read(image(std::string(16, 1)) + image(png)), IsRefused("record 2", "encoded"));
  EXPECT_THAT(Read(image("GIF89axxxxxxxxxx")), IsRefused("'image'", "corrupt GIF"));
  Floats floats;
  for (int i = 0; i < 64; ++i) floats.push_back(i / 255.0F);
  EXPECT_THAT(Read(image({reinterpret_cast<const char*>(floats.data()), 256})),
              IsRefused("'image'", "several bytes each"));
  EXPECT_THAT(Read(image(std::string(256, 64))), IsOk());
  EXPECT_THAT(
      Read(Labelled({{"image", std::string(32, 1)}, {"height", Ints{2}}, {"width", Ints{2}}})),
      IsRefused("'image'", "several bytes each"));
}

TEST_F(TfRecordTest, NamesTheRecordThatIsUnlikeTheFirst) {
  const std::string first = Labelled({{"x", Ints{1, 2}}});
  EXPECT_THAT(Read(first + Labelled({{"x", Ints{1, 2, 3}}})), IsRefused("record 2", "3 values"));
  EXPECT_THAT(Read(first + Labelled({})), IsRefused("record 2", "lacks the feature 'x'"));
  EXPECT_THAT(Read(first + Labelled({{"x", Floats{1, std::nanf("")}}})),
              IsRefused("record 2", "'x' has nan"));
  EXPECT_THAT(Read(Labelled({{"a", Ints{1, 2}}, {"b", Ints{1, 2}}})),
              IsRefused("'a', 'b'", "--input"));
  std::string other = first;
  tfrecord::AppendRecord("\xff", other);
  EXPECT_THAT(Read(other), IsRefused("record 2", "not a tf.train.Example"));
}

TEST_F(TfRecordTest, NoticesAnyChangedByteAndAnyTruncation) {
  const std::string record = Labelled({{"x", Ints{1, 2}}});
  const std::string place = absl::StrFormat("part-0: record 2, at byte %d", record.size());
  for (size_t at = 0; at < record.size(); ++at) {
    std::string changed = record;
    changed[at] ^= 0x10;
    EXPECT_THAT(Read(record + changed), IsRefused(place, "checksum")) << at;
    if (at == 0) continue;
    EXPECT_THAT(Read(record + record.substr(0, at)), IsRefused(place, "truncated")) << at;
  }
}

TEST_F(TfRecordTest, ReadsBackWhatItWritesInUnevenParts) {
  for (const DType type : {DType::kUInt8, DType::kFloat32}) {
    std::vector<std::string> parts;
    Rows rows;
    for (const int count : {0, 0, 300, 1, 0, 40}) {
      const Classified spec{.shape = {1, 30, 30}, .type = type, .classes = 4, .samples = count};
      const Samples samples = RandomSamples(spec, count);
      const std::string part = Encode(NewTfRecordWriter, spec, samples);
      parts.push_back(parts.size() % 2 == 0 ? part : Gzipped(part));
      if (count > 0) AddRows(samples, rows);
    }
    EXPECT_TRUE(ReadRows(ReaderOf(OpenTfRecord(Parts(parts)))).value() == rows);
  }
  EXPECT_THAT(Read(Gzipped("")), IsRefused("part-0", "no samples"));
}

}  // namespace
}  // namespace podring
