#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "data/formats/idx/idx.h"
#include "data/formats/numpy/names.h"
#include "data/formats/numpy/npy_header.h"
#include "data/formats/numpy/numpy.h"
#include "data/formats/parquet/parquet.h"
#include "data/schema.h"
#include "tests/data/samples.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

using testing::ElementsAre;
using Opened = absl::StatusOr<std::unique_ptr<Source>>;

auto Refused(const std::string& place, const std::string& cause) {
  return FailsWith(absl::StatusCode::kInvalidArgument, place, cause);
}

template <typename T>
std::string Encode(const std::vector<double>& values, bool big_endian = false) {
  std::string all;
  for (const double value : values) {
    auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(static_cast<T>(value));
    if (big_endian) std::ranges::reverse(bytes);
    all.append(bytes.data(), bytes.size());
  }
  return all;
}

std::string Npy(const std::string& dictionary, int version = 1) {
  const std::vector<double> length = {static_cast<double>(dictionary.size())};
  return "\x93NUMPY" + std::string{static_cast<char>(version), 0} +
         (version == 1 ? Encode<uint16_t>(length) : Encode<uint32_t>(length)) + dictionary;
}

std::string Doubles(const std::vector<int64_t>& dims, const std::vector<double>& values) {
  return NpyHeader("<f8", dims) + Encode<double>(values);
}

// Every sample, as floats.
absl::StatusOr<Samples> ReadAll(const absl::StatusOr<Reader>& reader) {
  ABSL_RETURN_IF_ERROR(reader.status());
  Samples all{.type = DType::kFloat32};
  for (int64_t piece = 0; piece < reader->pieces(); ++piece) {
    ABSL_RETURN_IF_ERROR(reader->Scan(piece, [&](const Batch& batch) {
      Samples run = Samples::Of(batch);
      run.Widen();
      all.values.insert(all.values.end(), run.values.begin(), run.values.end());
      all.labels.insert(all.labels.end(), run.labels.begin(), run.labels.end());
      return absl::OkStatus();
    }));
  }
  EXPECT_EQ(all.size(), reader->description().samples);
  EXPECT_EQ(std::ssize(all.floats()), all.size() * CountOf(reader->schema().inputs(0).dims()));
  return all;
}

absl::StatusOr<Samples> ReadAll(Opened source) { return ReadAll(ReaderOf(std::move(source))); }

std::vector<double> NumbersOf(const Samples& samples) {
  return {samples.floats().begin(), samples.floats().end()};
}

class ArrayFormatsTest : public ScratchFolderTest {
 protected:
  storage::Entry Put(const std::string& name, const std::string& contents,
                     bool gzip = false) const {
    Write(name, contents);
    if (gzip) {
      gzFile file = gzopen((root_ / name).c_str(), "wb1");
      gzwrite(file, contents.data(), contents.size());
      gzclose(file);
    }
    return storage::Stat((root_ / name).string()).value();
  }

  absl::StatusOr<Samples> ReadNpy(const std::string& x, const std::string& y) const {
    Put("y.npy", y);
    return ReadAll(OpenNpy(Put("x.npy", x), {}));
  }

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
};

TEST_F(ArrayFormatsTest, IdxOfColourFloatsIsATableUnlessGzipped) {
  const std::vector<double> values = {0.5, -1, 2, 3, 4, 1e6};
  const storage::Entry labels = Put("emnist-test-labels-idx1-ubyte",
                                    Encode<int32_t>({0x801, 2}, true) + Encode<uint8_t>({7, 1}));
  for (const bool gzip : {false, true}) {
    const auto source = ReaderOf(OpenIdx(
        Put("emnist-test-images-idx4-float",
            Encode<int32_t>({0xd04, 2, 1, 1, 3}, true) + Encode<float>(values, true), gzip)));
    ASSERT_THAT(source, IsOk());
    EXPECT_THAT(source->schema().inputs(0).dims(), ElementsAre(1, 1, 3));
    EXPECT_EQ(source->description().labels_uri, labels.uri);
    EXPECT_EQ(NumbersOf(ReadAll(source).value()), values);
    ASSERT_EQ(source->random_access() == nullptr, gzip);
    if (gzip) continue;
    EXPECT_THAT(NumbersOf(Samples::Of(source->Read({.begin = 1, .end = 2}).value())),
                ElementsAre(3, 4, 1e6));
    EXPECT_THAT(Samples::Of(source->Read({.begin = 1, .end = 2}, /*first_field=*/1).value()).labels,
                ElementsAre(1));
  }
  EXPECT_THAT(OpenIdx(labels), Refused(labels.uri, "NAME-images-idx3-ubyte"));
}

TEST_F(ArrayFormatsTest, NpyOfAnyTypeOrderAndVersionIsReadRight) {
  const std::vector<std::pair<std::string, decltype(&Encode<float>)>> types = {
      {"u1", Encode<uint8_t>},  {"u2", Encode<uint16_t>}, {"u4", Encode<uint32_t>},
      {"u8", Encode<uint64_t>}, {"i1", Encode<int8_t>},   {"i2", Encode<int16_t>},
      {"i4", Encode<int32_t>},  {"i8", Encode<int64_t>},  {"f2", Encode<_Float16>},
      {"f4", Encode<float>},    {"f8", Encode<double>}};
  for (int trial = 0; trial < 132; ++trial) {
    const auto& [type, encode] = types[trial % types.size()];
    const bool big_endian = trial % 2 == 0;
    const bool fortran = trial / 2 % 2 == 0;
    // The first few take several runs.
    const int rows = trial < 4 ? 5 : 1 + Below(6);
    const int height = trial < 4 ? 300 : 1 + Below(4);
    const int width = trial < 4 ? 301 : 1 + Below(4);
    std::vector<double> values(rows * height * width);
    std::vector<double> stored(values.size());
    for (int i = 0; i < std::ssize(values); ++i) {
      values[i] = Below(128) - (type[0] == 'u' ? 0 : 64);
      const int place = (i % width * height + i / width % height) * rows + i / width / height;
      stored[fortran ? place : i] = values[i];
    }
    std::vector<double> labels(rows);
    for (double& label : labels) label = Below(100);
    const auto header = [&](const std::string& shape) {
      return Npy(absl::StrCat("{\"shape\": (", shape, "), 'descr':'", big_endian ? ">" : "<", type,
                              "' , 'fortran_order': ", fortran ? "True" : "False", "}\n"),
                 1 + Below(3));
    };
    const std::string x = header(absl::StrCat(rows, "L, ", height, ",", width));
    SCOPED_TRACE(x);
    Put("y.npy",
        header(absl::StrCat(rows, trial % 3 == 0 ? "," : ", 1")) + encode(labels, big_endian));
    const absl::StatusOr<Samples> read =
        ReadAll(OpenNpy(Put("x.npy", x + encode(stored, big_endian), Below(4) == 0), {}));
    ASSERT_THAT(read.status(), IsOk());
    EXPECT_TRUE(NumbersOf(*read) == values);
    EXPECT_TRUE(std::ranges::equal(read->labels, labels));
  }
}

TEST_F(ArrayFormatsTest, NpyInFortranOrderIsReadAcrossBands) {
  constexpr int64_t kRows = 9'000;
  constexpr int64_t kColumns = 1'000;
  std::string columns(kRows * kColumns * sizeof(double), '\0');
  const auto set = [&](int64_t row, int64_t column) {
    columns.replace((column * kRows + row) * sizeof(double), sizeof(double),
                    Encode<double>({static_cast<double>(row + column)}));
  };
  for (int64_t row = 0; row < kRows; ++row) {
    set(row, 0);
    set(row, kColumns - 1);
  }
  Opened source = OpenNpy(
      Put("a.npy", Npy("{'descr': '<f8', 'fortran_order': True, 'shape': (9000, 1000)}") + columns),
      {.label_column = "first"});
  const Samples read = ReadAll(ReaderOf(std::move(source), "first")).value();
  for (int64_t row = 0; row < kRows; ++row) {
    ASSERT_EQ(read.labels[row], row);
    ASSERT_EQ(read.floats()[(row + 1) * (kColumns - 1) - 1], row + kColumns - 1);
  }
}

TEST_F(ArrayFormatsTest, NamesTheSampleOfABadValue) {
  const std::string x = Doubles({2, 2}, {1, 2, 3, 4});
  const std::string y = Doubles({2}, {0, 1});
  EXPECT_THAT(ReadNpy(Doubles({2, 2}, {1, 2, NAN, 4}), y), Refused("x.npy", "sample 1 has nan"));
  EXPECT_THAT(ReadNpy(Doubles({2, 2}, {1, 1e39, 3, 4}), y), Refused("x.npy", "sample 0 has inf"));
  for (const double label : {-1.0, 0.5, 1.0 * kMaxClasses, 1e300, 1.0 * NAN}) {
    EXPECT_THAT(ReadNpy(x, Doubles({2}, {0, label})), Refused("y.npy", "sample 1 has the label"))
        << label;
  }
  EXPECT_THAT(ReadNpy(x, Doubles({2, 2}, {0, 1, 1, 1})), Refused("y.npy", "sample 1 has 2"));
  EXPECT_THAT(ReadNpy(x, Doubles({2, 2}, {0, 1, 1, 0})).value().labels, ElementsAre(1, 0));
}

TEST_F(ArrayFormatsTest, ADamagedNpyIsRefusedOrConsistent) {
  const std::string x = Doubles({2, 3}, {1, 2, 3, 4, 5, 6});
  const std::string y = Doubles({2}, {0, 1});
  for (size_t size = 0; size < x.size(); ++size) {
    EXPECT_THAT(ReadNpy(x.substr(0, size), y), Refused("x.npy", "truncated")) << size;
  }
  EXPECT_THAT(ReadNpy(x + x, y), Refused("x.npy", "trailing"));
  for (const int64_t rows : {0, 2}) {
    std::vector<int64_t> huge(40, INT64_MAX);
    huge.front() = rows;
    EXPECT_THAT(ReadNpy(Doubles(huge, {}), y), Refused("x.npy", "values"));
  }
  constexpr std::string_view kTokens = "{}()[]',:0129 -L\n\xff";
  for (int trial = 0; trial < 1000; ++trial) {
    std::string damaged = x;
    damaged[Below(72)] = kTokens[Below(kTokens.size())];
    const absl::StatusOr<Samples> read = ReadNpy(damaged, y);
    if (read.ok()) {
      EXPECT_THAT(NumbersOf(*read), ElementsAre(1, 2, 3, 4, 5, 6)) << damaged;
    } else {
      EXPECT_THAT(read, Refused(".npy", "; "));
    }
  }
}

// The choice as "FEATURES+LABELS FEATURES+LABELS", or else the error.
std::string Choose(const std::vector<std::string>& names, const std::string& labels = "") {
  const absl::StatusOr<ArrayChoices> choices = ChooseArrays(names, labels);
  if (!choices.ok()) return std::string(choices.status().message());
  const auto text = [&](const std::optional<ArrayChoice>& choice) -> std::string {
    if (!choice) return "-";
    return (choice->features ? names[*choice->features] : "?") + "+" +
           (choice->labels ? names[*choice->labels] : "");
  };
  return text(choices->train) + " " + text(choices->test);
}

TEST(NumpyNamesTest, PairsTheNamesThatPeopleUse) {
  EXPECT_EQ(Choose({"y_test", "x_test", "x_train", "y_train"}), "x_train+y_train x_test+y_test");
  EXPECT_EQ(Choose({"trainX", "trainY", "Xval", "yval"}), "trainX+trainY Xval+yval");
  EXPECT_EQ(Choose({"X", "y", "mean", "std"}), "X+y -");
  EXPECT_EQ(Choose({"data", "target", "target_names", "feature_names"}), "data+target -");
  EXPECT_EQ(Choose({"x_data", "y_data"}), "x_data+y_data -");
  EXPECT_EQ(Choose({"arr_0", "arr_1"}), "arr_0+arr_1 -");
  EXPECT_EQ(Choose({"faces", "labels"}), "faces+labels -");
  EXPECT_EQ(Choose({"train", "test", "mean"}), "train+ test+");
  EXPECT_EQ(Choose({"test_x", "test_y", "val_x", "val_y"}), "- test_x+test_y");
  EXPECT_EQ(Choose({"interval_x", "interval_y"}), "interval_x+interval_y -");
  EXPECT_EQ(Choose({"x_train", "fine_train", "y_train", "x_test", "fine_test"}, "fine_train"),
            "x_train+fine_train x_test+fine_test");
  EXPECT_EQ(Choose({"arr_0", "arr_1"}, "arr_0"), "arr_1+arr_0 -");
}

TEST(NumpyNamesTest, LeavesOpenWhatNamesDoNotTell) {
  using testing::HasSubstr;
  EXPECT_EQ(Choose({"a", "b"}), "?+ -");
  EXPECT_EQ(Choose({"arr_0", "arr_1", "arr_2", "arr_3"}), "?+ -");
  EXPECT_EQ(Choose({"input_ids", "attention_mask", "labels"}), "?+labels -");
  EXPECT_EQ(Choose({"x", "fine_labels", "coarse_labels"}), "x+ -");
  EXPECT_THAT(Choose({"x_train", "y_train", "y_test"}), HasSubstr("'y_test' but no features"));
}

struct Format {
  std::string name;
  NewPartWriter create;
  Opened (*open)(std::vector<storage::Entry> parts);
};

class MemoryFile final : public storage::Writer {
 public:
  absl::Status Append(std::string_view bytes) override {
    if (contents.size() + bytes.size() > capacity) return absl::ResourceExhaustedError("f: full");
    contents += bytes;
    return absl::OkStatus();
  }
  absl::Status Commit() override { return absl::OkStatus(); }

  std::string contents;
  size_t capacity = SIZE_MAX;
};

class PartsTest : public ArrayFormatsTest, public testing::WithParamInterface<Format> {
 protected:
  Samples Random(DType type, int count, const Shape& shape) {
    Samples samples{.type = type};
    samples.values.resize(count * shape.size() * SizeOf(type));
    for (uint8_t& byte : samples.values) byte = random_();
    if (type == DType::kFloat32) {
      for (float& value : samples.floats()) value = std::isfinite(value) ? value : -0.0F;
    }
    for (int i = 0; i < count; ++i) samples.labels.push_back(Below(kMaxClasses));
    return samples;
  }

  static absl::Status WriteTo(MemoryFile& file, const Samples& samples, const Shape& shape) {
    const Classified spec{.shape = shape, .type = samples.type, .samples = samples.size()};
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<PartWriter> writer,
                          GetParam().create(spec.ToSpec(), file));
    ABSL_RETURN_IF_ERROR(writer->Append(samples.ToBatch()));
    return writer->Finish();
  }

  static std::string Written(const Samples& samples, const Shape& shape) {
    MemoryFile file;
    EXPECT_THAT(WriteTo(file, samples, shape), IsOk());
    return file.contents;
  }
};

TEST_P(PartsTest, GiveBackTheSameBits) {
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    const DType type = trial % 2 == 0 ? DType::kUInt8 : DType::kFloat32;
    const Shape shape{1 + Below(4), trial < 2 ? 200 : 1 + Below(4), trial < 2 ? 200 : 1 + Below(4)};
    Samples expected{.type = type};
    std::vector<storage::Entry> parts;
    for (const int count : {Below(2), 9, 0, Below(5)}) {
      const Samples part = Random(type, count, shape);
      parts.push_back(Put(absl::StrCat("part-", parts.size()), Written(part, shape)));
      expected.values.insert(expected.values.end(), part.values.begin(), part.values.end());
      expected.labels.insert(expected.labels.end(), part.labels.begin(), part.labels.end());
    }
    expected.Widen();
    const auto source = ReaderOf(GetParam().open(parts));
    const absl::StatusOr<Samples> read = ReadAll(source);
    ASSERT_THAT(read.status(), IsOk());
    EXPECT_TRUE(read->values == expected.values);
    EXPECT_EQ(read->labels, expected.labels);
    EXPECT_EQ(ShapeOf(source->schema().inputs(0)), shape);
  }
}

TEST_P(PartsTest, DamageIsRefusedOrChangesNothing) {
  const Shape shape{1, 4, 5};
  const Samples samples = Random(DType::kFloat32, 6, shape);
  const std::string whole = Written(samples, shape);
  // No checksum covers the footer of a Parquet file, whose length is near its end.
  size_t checked = whole.size();
  if (whole.ends_with("PAR1")) {
    uint32_t footer = 0;
    std::memcpy(&footer, &whole[whole.size() - 8], sizeof(footer));
    checked -= footer + 8;
  }
  for (size_t place = 0; place < whole.size(); ++place) {
    SCOPED_TRACE(place);
    std::string damaged = whole;
    damaged[place] ^= 1 << Below(8);
    const absl::StatusOr<Samples> read = ReadAll(GetParam().open({Put("part", damaged)}));
    if (!read.ok()) {
      EXPECT_THAT(read, Refused("part", "; "));
    } else if (place < checked) {
      EXPECT_TRUE(read->values == samples.values);
      EXPECT_EQ(read->labels, samples.labels);
    }
    if (place % 7 != 0) continue;
    EXPECT_THAT(ReadAll(GetParam().open({Put("part", whole.substr(0, place))})),
                Refused("part", "truncated"));
  }
}

TEST_P(PartsTest, RefusesPartsOfDifferentShapes) {
  const auto part = [&](const std::string& name, const Shape& shape) {
    return Put(name, Written(Random(DType::kUInt8, 2, shape), shape));
  };
  EXPECT_THAT(ReadAll(GetParam().open({part("one", {1, 2, 2}), part("two", {1, 2, 3})})),
              Refused("two", " values"));
}

TEST_P(PartsTest, PassesOnTheErrorsOfStorageAndOfTheSink) {
  const Shape shape{1, 30, 30};
  const Samples samples = Random(DType::kUInt8, 100, shape);
  const std::string whole = Written(samples, shape);
  for (const size_t capacity : {size_t{0}, whole.size() / 2, whole.size() - 1}) {
    MemoryFile file;
    file.capacity = capacity;
    EXPECT_EQ(WriteTo(file, samples, shape), absl::ResourceExhaustedError("f: full")) << capacity;
  }

  const auto source = ReaderOf(GetParam().open({Put("part", whole)}));
  ASSERT_THAT(source, IsOk());
  EXPECT_EQ(source->Scan(0, [](const Batch&) { return absl::CancelledError("enough"); }),
            absl::CancelledError("enough"));
  Put("part", "replaced");
  EXPECT_EQ(ReadAll(source).status().code(), absl::StatusCode::kAborted);
}

INSTANTIATE_TEST_SUITE_P(Formats, PartsTest,
                         testing::Values(Format{"Npz", NewNpzWriter,
                                                [](std::vector<storage::Entry> parts) -> Opened {
                                                  ABSL_ASSIGN_OR_RETURN(
                                                      Splits splits, OpenNpz(std::move(parts), {}));
                                                  return std::move(splits.train);
                                                }},
                                         Format{"Parquet", NewParquetWriter,
                                                [](std::vector<storage::Entry> parts) {
                                                  return OpenParquet(std::move(parts));
                                                }}),
                         [](const testing::TestParamInfo<Format>& format) {
                           return format.param.name;
                         });

}  // namespace
}  // namespace podring
