// Which splits are loaded, and with what kind of label.
#include "data/sampling/load.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <png.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "data/formats/csv/csv.h"
#include "data/formats/numpy/npy_header.h"
#include "data/formats/numpy/numpy.h"
#include "data/formats/packed/packed.h"
#include "data/formats/parquet/parquet.h"
#include "data/formats/tfrecord/framing.h"
#include "data/formats/tfrecord/tfrecord.h"
#include "proto/example.pb.h"
#include "tests/data/formats/record_bytes.h"
#include "tests/data/loading.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

using DataSpec = proto::DataSpec;
using Floats = std::vector<float>;
using testing::ElementsAre;

Floats ValuesOf(Samples samples) {
  samples.Widen();
  return {samples.floats().begin(), samples.floats().end()};
}

std::string FloatNpy(const std::vector<int64_t>& dims, const Floats& values) {
  return NpyHeader("<f4", dims) +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

std::string FloatRecord(const std::vector<std::pair<std::string, Floats>>& features) {
  proto::Example example;
  for (const auto& [name, values] : features) {
    proto::Example::Entry& entry = *example.mutable_features()->add_feature();
    entry.set_key(name);
    entry.mutable_value()->mutable_float_list()->mutable_value()->Add(values.begin(), values.end());
  }
  std::string record;
  tfrecord::AppendRecord(example.SerializeAsString(), record);
  return record;
}

std::string OnePixelPng(uint8_t grey) {
  png_image image{.version = PNG_IMAGE_VERSION, .width = 1, .height = 1, .format = PNG_FORMAT_GRAY};
  std::string bytes(256, '\0');
  png_alloc_size_t size = bytes.size();
  png_image_write_to_memory(&image, bytes.data(), &size, 0, &grey, 0, nullptr);
  return bytes.substr(0, size);
}

class LoadTest : public ScratchFolderTest {
 protected:
  DataSpec Spec(const std::string& name, DataSpec::Labels labels = DataSpec::CLASSES,
                const std::string& label_column = "") const {
    DataSpec spec = SpecOf(root_ / name);
    spec.set_labels(labels);
    spec.set_label_column(label_column);
    return spec;
  }

  absl::StatusOr<Contents> ToTest(const std::string& name,
                                  DataSpec::Labels labels = DataSpec::CLASSES,
                                  const std::string& label_column = "") const {
    DataSpec spec = Spec(name, labels, label_column);
    spec.set_test_only(true);
    return LoadContents(spec);
  }

  Floats Unlabelled(const std::string& name, const std::string& label_column = "") const {
    const absl::StatusOr<Contents> contents = ToTest(name, DataSpec::UNUSED, label_column);
    EXPECT_THAT(contents, IsOk()) << name;
    if (!contents.ok()) return {};
    EXPECT_EQ(contents->classes, 0);
    EXPECT_THAT(contents->test.labels, testing::Each(0));
    return ValuesOf(contents->test);
  }

  // Each row has a class, and its number as its one feature.
  void WriteRows(const std::string& name, int first, int count) const {
    std::string text = "label,x\n";
    for (int row = first; row < first + count; ++row)
      absl::StrAppend(&text, row % 2, ",", row, "\n");
    Write(name, text);
  }
};

TEST_F(LoadTest, AHeldOutFractionIsTheTestSplitOnlyIfThereIsNoOther) {
  WriteRows("train.csv", 0, 20);
  DataSpec spec = Spec("train.csv");
  spec.set_validation_split(0.25);
  const Contents alone = LoadContents(spec).value();
  Floats all = ValuesOf(alone.train);
  for (const float value : ValuesOf(alone.validation)) all.push_back(value);
  EXPECT_EQ(alone.validation.size(), 5);
  EXPECT_THAT(all,
              testing::UnorderedElementsAreArray(ValuesOf(LoadContents(Spec("train.csv"))->train)));
  EXPECT_EQ(alone.test.values, alone.validation.values);

  WriteRows("test.csv", 100, 2);
  const Contents beside = LoadContents(spec).value();
  EXPECT_EQ(beside.train.values, alone.train.values);
  EXPECT_EQ(beside.validation.values, alone.validation.values);
  EXPECT_THAT(ValuesOf(beside.test), ElementsAre(100, 101));
}

TEST_F(LoadTest, AValidationSplitOfItsOwnMustBeLikeTheTrainingSplit) {
  WriteRows("a.csv", 0, 4);
  WriteRows("b.csv", 300, 2);
  DataSpec spec = Spec("a.csv");
  spec.set_validation_uri(root_ / "b.csv");
  const Contents contents = LoadContents(spec).value();
  EXPECT_THAT(ValuesOf(contents.validation), ElementsAre(300, 301));
  EXPECT_EQ(contents.train.type, DType::kFloat32);
  EXPECT_EQ(contents.test.size(), 0);

  Write("b.csv", "label,x\n2,1\n");
  EXPECT_THAT(LoadContents(spec), IsRefused("b.csv", "label 2"));
  Write("b.csv", "label,x,z\n1,1,1\n");
  EXPECT_THAT(LoadContents(spec), IsOk());
  Write("b.csv", "label,z\n1,1\n");
  EXPECT_THAT(LoadContents(spec), IsRefused("b.csv", "no column 'x'"));
  spec.set_validation_split(0.5);
  EXPECT_THAT(LoadContents(spec), IsRefused("--validation-data", "--validation-split"));
}

TEST_F(LoadTest, TestOnlyReadsTheTestSplitOrWhatIsNamed) {
  WriteRows("csv/train.csv", 0, 2);
  WriteRows("csv/test.csv", 8, 2);
  EXPECT_THAT(ValuesOf(ToTest("csv/train.csv")->test), ElementsAre(0, 1));
  Write("csv/train.csv", "\x80 not read");
  Write("npy/x_train.npy", "not read");
  Write("npy/x_test.npy", FloatNpy({2, 1}, {8, 9}));
  Write("npy/y_test.npy", FloatNpy({2}, {0, 1}));
  Write("idx/t10k-images-idx3-ubyte", std::string("\0\0\10\3\0\0\0\2\0\0\0\1\0\0\0\1\10\11", 18));
  Write("idx/t10k-labels-idx1-ubyte", std::string("\0\0\10\1\0\0\0\2\0\1", 10));
  for (const char* name : {"csv", "csv/test.csv", "npy", "idx"}) {
    const absl::StatusOr<Contents> contents = ToTest(name);
    ASSERT_THAT(contents, IsOk()) << name;
    EXPECT_EQ(contents->train.size(), 0);
    EXPECT_THAT(ValuesOf(contents->test), ElementsAre(8, 9));
    EXPECT_THAT(contents->test.labels, ElementsAre(0, 1));
  }
  std::filesystem::remove(root_ / "idx/t10k-labels-idx1-ubyte");
  EXPECT_THAT(Unlabelled("idx"), ElementsAre(8, 9));
}

TEST_F(LoadTest, ImagesToTestKeepTheTrainingClassesOrNeedNone) {
  Write("d/train/cat/0.png", OnePixelPng(1));
  Write("d/train/dog/0.png", OnePixelPng(2));
  Write("d/test/dog/0.png", OnePixelPng(3));
  const Contents contents = ToTest("d").value();
  EXPECT_THAT(contents.test.labels, ElementsAre(1));
  EXPECT_THAT(contents.class_names, ElementsAre("cat", "dog"));
  EXPECT_THAT(LoadContents(Spec("d", DataSpec::NUMBERS))->train.targets, ElementsAre(0, 1));

  Write("d/test/unknown/0.png", OnePixelPng(4));
  EXPECT_THAT(Unlabelled("d"), ElementsAre(3, 4));
  Write("loose/a.png", OnePixelPng(5));
  Write("loose/test.png", OnePixelPng(6));
  Write("loose/train.png", OnePixelPng(7));
  Write("loose/notes.txt", "no sample");
  EXPECT_THAT(Unlabelled("loose"), ElementsAre(5, 6, 7));
  EXPECT_THAT(Unlabelled("loose/test.png"), ElementsAre(6));
}

TEST_F(LoadTest, EveryWrittenFormatGivesItsClassesAsNumbersOrLeavesThemOut) {
  const Samples samples = {.values = {9, 8, 7, 6}, .labels = {1, 0}};
  for (const NewPartWriter writer :
       {NewCsvWriter, NewTfRecordWriter, NewPackedWriter, NewParquetWriter, NewNpzWriter}) {
    Write("part", Encode(writer, {.shape = {.channels = 2}, .classes = 2, .samples = 2}, samples));
    EXPECT_THAT(Unlabelled("part"), ElementsAre(9, 8, 7, 6));
    const Contents numbers = LoadContents(Spec("part", DataSpec::NUMBERS)).value();
    EXPECT_EQ(numbers.train.values, samples.values);
    EXPECT_THAT(numbers.train.targets, ElementsAre(1, 0));
    EXPECT_THAT(numbers.train.labels, ElementsAre(0, 0));
  }
}

TEST_F(LoadTest, AnUnusedLabelMayBeAnythingOrAbsentButIsNoFeature) {
  for (const std::string& file : std::vector<std::string>{
           "a,b\n0.5,2\n3,4\n", "id,a,b\n1,0.5,2\n2,3,4\n", "a,label,b\n0.5,cat,2\n3,,4\n",
           "a,b,y\n0.5,2,-1\n3,4,0.5\n", FloatNpy({2, 2}, {0.5, 2, 3, 4}),
           FloatRecord({{"x", {0.5, 2}}}) + FloatRecord({{"x", {3, 4}}}),
           FloatRecord({{"a", {0.5}}, {"b", {2}}, {"label", {-1}}}) +
               FloatRecord({{"a", {3}}, {"b", {4}}})}) {
    Write("data", file);
    EXPECT_THAT(Unlabelled("data"), ElementsAre(0.5, 2, 3, 4)) << file;
  }
  Write("matrix.npy", FloatNpy({2, 2}, {0.5, 2, 3, 4}));
  EXPECT_THAT(Unlabelled("matrix.npy", "first"), ElementsAre(2, 4));
  Write("data", "x\n0.5\n2\n");
  EXPECT_THAT(Unlabelled("data"), ElementsAre(0.5, 2));
  Write("data", "x,y\n1,2\n");
  EXPECT_THAT(Unlabelled("data", "none"), ElementsAre(1, 2));
  EXPECT_THAT(ToTest("data", DataSpec::UNUSED, "z"), IsRefused("no column 'z'"));
  EXPECT_THAT(ToTest("data", DataSpec::CLASSES, "none"), IsRefused("--label-column none"));
}

TEST_F(LoadTest, WithoutAHeaderOnlyTheUserCanSayThatThereIsNoLabel) {
  Write("data", "0,5,0\n0,6,0\n");
  EXPECT_THAT(ToTest("data", DataSpec::UNUSED), IsRefused("--label-column", "none"));
  EXPECT_THAT(Unlabelled("data", "none"), ElementsAre(0, 5, 0, 0, 6, 0));
  DataSpec spec = Spec("data", DataSpec::UNUSED);
  spec.set_shape("3");
  EXPECT_THAT(ValuesOf(LoadContents(spec)->train), ElementsAre(0, 5, 0, 0, 6, 0));
}

TEST_F(LoadTest, RandomTablesOfNumbersReadAlikeFromEveryFormat) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 30; ++trial) {
    const int rows = 2 + static_cast<int>(random() % 20);
    const int features = 2 + static_cast<int>(random() % 4);
    const int numbers = 1 + trial % 3;
    std::vector<int> columns(features + numbers);
    std::iota(columns.begin(), columns.end(), 0);
    std::ranges::shuffle(columns, random);
    std::sort(columns.begin() + numbers, columns.end());
    const auto names = [](std::span<const int> of) {
      return absl::StrJoin(of, ",", [](std::string* out, int i) { absl::StrAppend(out, "c", i); });
    };
    std::vector<int> sorted = columns;
    std::ranges::sort(sorted);

    std::string csv = names(sorted) + "\n";
    std::string records;
    Floats x;
    Floats y;
    for (int row = 0; row < rows; ++row) {
      Floats cells(columns.size());
      for (float& cell : cells) cell = (static_cast<int>(random() % 999) - 200) / 4.0F;
      absl::StrAppend(&csv, absl::StrJoin(cells, ","), "\n");
      for (int i = 0; i < std::ssize(columns); ++i)
        (i < numbers ? y : x).push_back(cells[columns[i]]);
      records +=
          FloatRecord({{"x", {x.end() - features, x.end()}}, {"y", {y.end() - numbers, y.end()}}});
    }
    Write("csv", csv);
    Write("records", records);
    Write("npy/x.npy", FloatNpy({rows, features}, x));
    Write("npy/y.npy", FloatNpy({rows, numbers, 1}, y));
    const auto expect = [&](const absl::StatusOr<Contents>& contents) {
      ASSERT_THAT(contents, IsOk());
      EXPECT_EQ(ValuesOf(contents->train), x);
      EXPECT_EQ(contents->train.targets, y);
    };
    expect(LoadContents(Spec("csv", DataSpec::NUMBERS, names(std::span(columns).first(numbers)))));
    expect(LoadContents(Spec("records", DataSpec::NUMBERS)));
    expect(LoadContents(Spec("npy", DataSpec::NUMBERS)));
    expect(LoadContents(Spec("npy", DataSpec::NUMBERS), /*max_bytes=*/0));
  }
}

TEST_F(LoadTest, NumbersThatCannotBeTargetsAreRefused) {
  const auto numbers = [&](const std::string& name, const std::string& column = "") {
    return LoadContents(Spec(name, DataSpec::NUMBERS, column));
  };
  Write("data", "a,y\n1,0.5\n2,1e39\n");
  EXPECT_THAT(numbers("data"), IsRefused("line 3", "not a finite"));
  EXPECT_THAT(numbers("data", "a,y"), IsRefused("no column but the labels"));
  EXPECT_THAT(numbers("data", "y,2"), IsRefused("twice"));
  EXPECT_THAT(numbers("data", "a,"), IsRefused("empty name"));
  Write("data", "a,b,y\n1,2,3\n");
  EXPECT_THAT(LoadContents(Spec("data", DataSpec::CLASSES, "a,y")), IsRefused("--target numbers"));
  Write("data",
        FloatRecord({{"x", {1, 2}}, {"y", {1}}}) + FloatRecord({{"x", {1, 2}}, {"y", {1, 2}}}));
  EXPECT_THAT(numbers("data"), IsRefused("2 values", "first record has 1"));

  for (const char* name : {"x_train", "y_train", "x_test"})
    Write(absl::StrCat("d/", name, ".npy"), FloatNpy({1, 2}, {1, 2}));
  Write("d/y_test.npy", FloatNpy({1}, {1}));
  EXPECT_THAT(numbers("d"), IsRefused("labels of 1", "labels are 2"));
  Write("d/y_test.npy", FloatNpy({1, 2}, {1, std::nanf("")}));
  EXPECT_THAT(numbers("d"), IsRefused("y_test.npy", "sample 0"));
}

}  // namespace
}  // namespace podring
