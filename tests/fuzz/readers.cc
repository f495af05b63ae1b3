#include "tests/fuzz/readers.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <crc32c/crc32c.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

#include "data/encodings/encoded_source.h"
#include "data/formats/cifar/cifar.h"
#include "data/formats/columns.h"
#include "data/formats/csv/csv.h"
#include "data/formats/idx/idx.h"
#include "data/formats/images/codec.h"
#include "data/formats/numpy/numpy.h"
#include "data/formats/packed/packed.h"
#include "data/formats/record_parts.h"
#include "data/formats/tfrecord/framing.h"
#include "data/formats/tfrecord/tfrecord.h"
#include "data/sampling/load.h"
#include "data/series/load_series.h"
#include "data/tables/census.h"
#include "data/tables/fit.h"
#include "data/tables/rules.h"
#include "models/files/optimizer_state.h"
#include "models/files/torch_weights.h"
#include "storage/uri.h"
#include "tests/data/formats/record_bytes.h"

namespace podring::fuzz {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kIdxImages = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02wxyz"sv;
constexpr std::string_view kIdxLabels = "\0\0\x08\x01\0\0\0\x02\0\x01"sv;

void Require(bool holds, std::string_view promise) {
  if (holds) return;
  std::cerr << "a reader broke its contract: " << promise << '\n';
  std::abort();
}

// In memory, as a disk makes each run many times slower.
class Scratch {
 public:
  Scratch() {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

  storage::Entry Write(std::string_view name, std::string_view contents) const {
    const std::string file = storage::Join(path_, name);
    std::ofstream(file, std::ios::binary) << contents;
    return storage::Stat(file).value();
  }

 private:
  std::string path_ = "/dev/shm/podring-fuzz-XXXXXX";
};

std::string InRecords(std::string_view examples) {
  std::string file;
  for (const std::string_view example : absl::StrSplit(examples, kExampleSeparator)) {
    tfrecord::AppendRecord(example, file);
  }
  return file;
}

std::string Sealed(std::string file) {
  constexpr size_t kChecked = 40;
  if (file.size() < kChecked + 4) return file;
  const auto word = [&](size_t at) { return LoadNumber<uint32_t>(&file[at]); };
  const auto seal = [&](size_t begin, size_t size, uint32_t mask) {
    const uint32_t checksum = crc32c::Crc32c(&file[begin], size) ^ mask;
    std::memcpy(&file[begin + size], &checksum, sizeof(checksum));
  };
  seal(0, kChecked, 0);
  const size_t size = size_t{4} + word(16) * word(20) * word(24) * (word(12) == 0 ? 1 : 4);
  for (size_t at = kChecked + 4, i = 0; at + size + 4 <= file.size(); at += size + 4, ++i) {
    seal(at, size, word(kChecked) ^ i);
  }
  return file;
}

void CheckRun(const Batch& batch, const Reader& reader) {
  Require(batch.size > 0, "a run has a sample");
  const Samples run = Samples::Of(batch);
  Require(run.size() == batch.size &&
              batch.fields[0].size() == batch.size * CountOf(reader.schema().inputs(0).dims()),
          "each sample has the described size");
  const int classes = reader.description().classes.value_or(kMaxClasses);
  Require(std::ranges::all_of(run.labels, [&](int label) { return label >= 0 && label < classes; }),
          "labels are in range");
  Require(run.type != DType::kFloat32 ||
              std::ranges::all_of(run.floats(), [](float value) { return std::isfinite(value); }),
          "floats are finite");
}

absl::Status ReadAll(absl::StatusOr<std::unique_ptr<Source>> source,
                     const ReadOptions& options = {}) {
  ABSL_ASSIGN_OR_RETURN(const Reader reader, ReaderOf(std::move(source), options.label_column));
  const int64_t features = CountOf(reader.schema().inputs(0).dims());
  Require(features > 0 && features <= kMaxFeatures, "a sample has from 1 to kMaxFeatures values");
  int64_t samples = 0;
  for (int64_t piece = 0; piece < reader.pieces(); ++piece) {
    ABSL_RETURN_IF_ERROR(reader.Scan(piece, [&](const Batch& run) {
      CheckRun(run, reader);
      samples += run.size;
      return absl::OkStatus();
    }));
  }
  Require(samples == reader.description().samples.value_or(samples),
          "there are as many as described");
  if (reader.random_access() != nullptr && samples > 0) {
    const Range latter = {.begin = samples / 2, .end = samples};
    Require(Samples::Of(reader.Read(latter).value()).labels ==
                Samples::Of(reader.Read(latter, /*first_field=*/1).value()).labels,
            "labels are the same when read alone");
  }
  return absl::OkStatus();
}

absl::Status ReadAll(absl::StatusOr<Splits> splits, const ReadOptions& options) {
  ABSL_RETURN_IF_ERROR(splits.status());
  ABSL_RETURN_IF_ERROR(ReadAll(std::move(splits->train), options));
  return splits->test != nullptr ? ReadAll(std::move(splits->test), options) : absl::OkStatus();
}

absl::Status ReadTable(const std::string& uri) {
  proto::SurveyTable survey;
  survey.set_model(proto::SurveyTable::TABULAR);
  proto::DataSpec& spec = *survey.mutable_spec();
  spec.set_uri(uri);
  spec.set_label_column("last");
  const auto here =
      [](const proto::SurveyTable& round) -> absl::StatusOr<std::vector<proto::TableCensus>> {
    ABSL_ASSIGN_OR_RETURN(proto::TableCensus census, TakeCensus(round, {.threads = 1}));
    return std::vector{std::move(census)};
  };
  ABSL_ASSIGN_OR_RETURN(const proto::TableCensus census, SurveyWholeTable(survey, here));
  if (census.columns().empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const TabularFit fit, FitTabular(census, /*classifies=*/std::nullopt));
  *spec.mutable_schema() = fit.schema;
  ABSL_ASSIGN_OR_RETURN(OpenTable table, OpenForCensus(survey));
  ABSL_ASSIGN_OR_RETURN(const auto source,
                        Encoded(std::move(table.source), spec, table.description));
  Selection selection;
  for (const proto::Field& input : fit.schema.inputs()) {
    Selected& field = selection.emplace_back();
    field.type = input.type();
    for (const std::string& name : input.columns()) {
      ABSL_ASSIGN_OR_RETURN(field.columns.emplace_back(),
                            ColumnFinder(table.description).Find(name, "the model"));
    }
  }
  int64_t rows = 0;
  for (int64_t piece = 0; piece < source->pieces(); ++piece) {
    ABSL_RETURN_IF_ERROR(source->Scan(piece, selection, [&](const Batch& run) {
      rows += run.size;
      return absl::OkStatus();
    }));
  }
  Require(rows == census.rows(), "there are as many rows as the census counted");
  return absl::OkStatus();
}

absl::Status ReadSeries(const std::string& uri) {
  proto::DataSpec spec;
  spec.set_uri(uri);
  spec.set_labels(proto::DataSpec::NUMBERS);
  spec.mutable_windowing()->set_series_column("id");
  spec.mutable_windowing()->set_time_column("time");
  spec.mutable_windowing()->set_window(2);
  spec.mutable_windowing()->set_horizon(1);
  ABSL_ASSIGN_OR_RETURN(const proto::TableCensus census, SurveySeries(spec));
  *spec.mutable_schema()->mutable_windowing() = census.windowing();
  ABSL_ASSIGN_OR_RETURN(const SeriesDataset dataset, OpenSeries(spec));
  ABSL_ASSIGN_OR_RETURN(const LoadedData data, LoadSeries(dataset, spec, {.max_bytes = 1 << 30}));
  Require(data.train->size() == census.windows(),
          "there are as many windows as the census counted");
  Fetched fetched;
  ABSL_RETURN_IF_ERROR(data.train->Fetch(std::array{int64_t{0}, data.train->size() - 1}, fetched));
  for (const Values& field : fetched.batch->fields) {
    Require(std::ranges::all_of(field.as<float>(), [](float x) { return std::isfinite(x); }),
            "a window's values are finite");
  }
  return NextHorizons(spec, /*typed=*/true).status();
}

absl::Status ReadTorchWeights(const std::string& uri, const std::string& contents) {
  const absl::StatusOr<safetensors::Tensors> tensors = ParseTorchWeights(absl::Cord(contents));
  if (!tensors.ok()) return storage::BadFile(uri, tensors.status().message());
  for (const auto& [name, tensor] : *tensors) {
    Require(std::ssize(tensor.data) == CountOf(tensor.shape) * SizeOf(ParseDType(tensor.dtype)),
            "a tensor has the bytes that its shape needs");
  }
  return absl::OkStatus();
}

absl::Status ReadOptimizerState(const std::string& uri, const std::string& contents) {
  const absl::StatusOr<OptimizerState> state = OptimizerState::Parse(absl::Cord(contents));
  if (!state.ok()) return storage::BadFile(uri, state.status().message());
  for (const auto& [name, steps] : state->Steps()) Require(steps >= 0, "steps are a count");
  const absl::StatusOr<OptimizerState> again = OptimizerState::Parse(state->Serialize());
  Require(again.ok() && again->Steps() == state->Steps(), "it can be written and read again");
  return absl::OkStatus();
}

absl::Status ReadImages(const std::string& uri, proto::DataSpec::Labels labels) {
  proto::DataSpec spec;
  spec.set_uri(uri);
  spec.set_labels(labels);
  spec.mutable_random_crop()->set_side(4);
  ABSL_ASSIGN_OR_RETURN(const LoadedData data, LoadData(spec, {.max_bytes = 1 << 30}));
  Fetched fetched;
  ABSL_RETURN_IF_ERROR(data.train->Fetch(std::array{int64_t{0}}, fetched));
  fetched.keys.emplace_back(0, RandomUse::kAugmentation);
  return data.train->Fetch(std::array{int64_t{0}}, fetched);
}

absl::Status ReadImage(std::string_view contents, const Scratch& scratch) {
  // A few bytes may rightly stand for millions of pixels, which take long.
  if (const auto header = ReadImageHeader(contents); header.ok() && header->stored.area() > 1 << 18)
    return storage::BadFile(scratch.path(), "is skipped");
  for (const char* folder : {"images", "masks"}) {
    std::filesystem::create_directory(storage::Join(scratch.path(), folder));
    scratch.Write(storage::Join(folder, "a.png"), contents);
  }
  // One in colour is no mask.
  if (ReadImages(scratch.path(), proto::DataSpec::NUMBERS).ok()) return absl::OkStatus();
  return ReadImages(storage::Join(scratch.path(), "images"), proto::DataSpec::UNUSED);
}

absl::Status ReadImageTable(std::string_view contents, const Scratch& scratch) {
  constexpr std::string_view kPixel = "GIF87a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;"sv;
  for (const char* name : {"a.gif", "b.gif"}) scratch.Write(name, kPixel);
  return ReadImages(scratch.Write("table.csv", contents).uri, proto::DataSpec::CLASSES);
}

absl::Status Read(Target target, uint8_t flags, std::string contents, const Scratch& scratch) {
  constexpr std::array<const char*, 4> kLabels = {"", "first", "last", "2"};
  const ReadOptions options{.label_column = kLabels[flags % kLabels.size()]};
  if (target == Target::kExample) contents = InRecords(contents);
  if (target == Target::kSealedPacked) contents = Sealed(std::move(contents));
  const auto write = [&](std::string_view name, std::string_view bytes) {
    return scratch.Write(name, (flags & kGzipFlag) != 0 ? Gzipped(bytes) : bytes);
  };
  const auto parts = [&]() -> std::vector<storage::Entry> {
    if ((flags & kTwoPartsFlag) == 0) return {write("part-0", contents)};
    const size_t half = contents.size() / 2;
    return {write("part-0", contents.substr(0, half)), write("part-1", contents.substr(half))};
  };
  switch (target) {
    case Target::kCsv:
      return ReadAll(OpenCsv(parts(), options), options);
    case Target::kTable:
      return ReadTable(write("table.csv", contents).uri);
    case Target::kSeries:
      return ReadSeries(write("series.csv", contents).uri);
    case Target::kTfRecord:
    case Target::kExample:
      return ReadAll(OpenTfRecord(parts()), options);
    case Target::kPacked:
    case Target::kSealedPacked:
      return ReadAll(OpenPacked(parts()));
    case Target::kIdxImages:
    case Target::kIdxLabels: {
      const bool images = target == Target::kIdxImages;
      write("train-labels-idx1-ubyte", images ? kIdxLabels : contents);
      return ReadAll(OpenIdx(write("train-images-idx3-ubyte", images ? contents : kIdxImages)));
    }
    case Target::kTorchWeights:
      return ReadTorchWeights(write("weights.pth", "").uri, contents);
    case Target::kOptimizerState:
      return ReadOptimizerState(write("optimizer.safetensors", "").uri, contents);
    case Target::kCifar: {
      const std::pair<std::string, std::string> files =
          absl::StrSplit(contents, absl::MaxSplits(kExampleSeparator, 1));
      scratch.Write("batches.meta.txt", files.first);
      return ReadAll(OpenCifar({scratch.Write("data_batch_1.bin", files.second)}, {}));
    }
    case Target::kImage:
      return ReadImage(contents, scratch);
    case Target::kImageTable:
      return ReadImageTable(contents, scratch);
    case Target::kNpy:
      return ReadAll(OpenNpy(write("data.npy", contents), options), options);
    default:
      return ReadAll(OpenNpz(parts(), options), options);
  }
}

}  // namespace

bool RunReader(std::string_view input) {
  if (input.size() < 2) return false;
  const Scratch scratch;
  const auto target = static_cast<uint8_t>(input[0]) % static_cast<uint8_t>(Target::kCount);
  const absl::Status status =
      Read(static_cast<Target>(target), input[1], std::string(input.substr(2)), scratch);
  Require(status.ok() ||
              (absl::IsInvalidArgument(status) && status.message().starts_with(scratch.path()) &&
               !absl::StrContains(status.message(), '\n')),
          "a fault is INVALID_ARGUMENT, in one line that names the file: " + status.ToString());
  return status.ok();
}

}  // namespace podring::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  podring::fuzz::RunReader({reinterpret_cast<const char*>(data), size});
  return 0;
}

// Under Clang, Protobuf's headers annotate repeated fields, but its library does not.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }
