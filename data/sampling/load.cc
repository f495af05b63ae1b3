#include "data/sampling/load.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <mutex>
#include <numeric>
#include <ranges>
#include <utility>

#include "common/os/parallel.h"
#include "data/encodings/encoder.h"
#include "data/labels.h"
#include "data/sampling/checksums.h"
#include "data/sampling/resized_split.h"
#include "data/sampling/sampler.h"
#include "storage/uri.h"

namespace podring {
namespace {

using Types = std::vector<TensorType>;

constexpr int64_t kOrderBytes = sizeof(int64_t);  // A sample's place in an epoch's order.

// With `dtype` for each input. Labels are classes, or at least floats.
Types TypesOf(const proto::Schema& schema, DType dtype) {
  Types types;
  for (const proto::Field* field : FieldsOf(schema)) {
    const bool is_input = std::ssize(types) < schema.inputs_size();
    types.push_back({.dtype = is_input                               ? dtype
                              : field->type() == proto::Field::CLASS ? DType::kInt32
                                                                     : DType::kFloat32,
                     .dims = {field->dims().begin(), field->dims().end()}});
  }
  return types;
}

// The widest that the fields could turn out to need.
Types WidestTypes(const proto::Schema& schema) {
  Types types = TypesOf(schema, DType::kFloat32);
  const std::vector<const proto::Field*> fields = FieldsOf(schema);
  for (size_t i = 0; i < types.size(); ++i) {
    if (fields[i]->type() == proto::Field::INTEGERS) types[i].dtype = DType::kInt64;
  }
  return types;
}

template <typename Fields>
void WidenFor(const Fields& fields, Types& types) {
  for (size_t i = 0; i < types.size(); ++i)
    types[i].dtype = WiderOf(types[i].dtype, fields[i].dtype);
}

// A split on its way in.
struct Intake {
  const Reader* reader = nullptr;
  std::unique_ptr<Split>* destination = nullptr;
  proto::SplitChecksums* checksums = nullptr;
  Types types = TypesOf(reader->schema(), DType::kUInt8);  // The narrowest not yet ruled out.
  bool streamed = false;
  std::vector<Batch> runs;

  const Description& description() const { return reader->description(); }

  bool streamable() const { return reader->streamable(); }

  // As far as is known, by headers or by what is held.
  int64_t samples() const {
    int64_t held = 0;
    for (const Batch& run : runs) held += run.size;
    return description().samples.value_or(held);
  }

  int64_t BytesAs(const Types& as) const {
    return samples() * (BytesOf(as) + reader->encoded_bytes() + kOrderBytes);
  }
};

class Loader {
 public:
  // It streams what it can of a dataset of more than `most_held` bytes.
  Loader(const Dataset& dataset, const proto::DataSpec& spec, const LoadOptions& options,
         int64_t most_held)
      : spec_(spec), options_(options), most_held_(most_held) {
    if (!spec.test_only()) {
      intakes_.push_back({.reader = &dataset.train(),
                          .destination = &data_.train,
                          .checksums = &data_.train_checksums});
    }
    if (dataset.validation) {
      intakes_.push_back({.reader = &*dataset.validation,
                          .destination = &data_.validation,
                          .checksums = &data_.validation_checksums});
    }
    if (spec.test_only() || dataset.splits.size() > 1) {
      intakes_.push_back({.reader = &dataset.splits.back(),
                          .destination = &data_.test,
                          .checksums = &data_.test_checksums});
    }
    data_.ambiguous_classes = dataset.ambiguous_classes;
    data_.schema = dataset.schema();
    data_.types = TypesOf(data_.schema, DType::kUInt8);
    data_.notes = dataset.notes;
    data_.piece_ends = dataset.train().description().piece_samples;
    std::partial_sum(data_.piece_ends.begin(), data_.piece_ends.end(), data_.piece_ends.begin());
  }

  absl::StatusOr<LoadedData> Load() && {
    // The training split comes last, so that a fault elsewhere is reported without waiting for it.
    for (Intake& intake : std::views::reverse(intakes_)) {
      if (!intake.streamable()) {
        ABSL_RETURN_IF_ERROR(Hold(intake));
      }
    }
    ABSL_RETURN_IF_ERROR(ChooseWhatToStream());
    for (Intake& intake : std::views::reverse(intakes_)) {
      if (intake.streamable() && !intake.streamed) {
        ABSL_RETURN_IF_ERROR(Hold(intake));
      }
      WidenFor(intake.types, data_.types);
    }
    ABSL_RETURN_IF_ERROR(WidenAlike());
    ABSL_RETURN_IF_ERROR(CheckNotEmpty());
    if (spec_.labels() == proto::DataSpec::CLASSES) {
      ABSL_ASSIGN_OR_RETURN(data_.classes, CountClasses());
    }
    data_.held_bytes = held_bytes_;
    ABSL_RETURN_IF_ERROR(MakeSplitsAndChecksums());
    return std::move(data_);
  }

 private:
  int64_t ClaimedBytes(const Types& types) const {
    int64_t bytes = 0;
    for (const Intake& intake : intakes_) bytes += intake.BytesAs(types);
    return bytes;
  }

  absl::Status ChooseWhatToStream() {
    if (ClaimedBytes(WidestTypes(data_.schema)) <= most_held_) return absl::OkStatus();

    Types types = data_.types;
    for (Intake& intake : intakes_) {
      if (intake.streamable()) {
        ABSL_RETURN_IF_ERROR(FindTypes(intake));
      }
      WidenFor(intake.types, types);
    }
    if (ClaimedBytes(types) <= most_held_) return absl::OkStatus();
    for (Intake& intake : intakes_) intake.streamed = intake.streamable();
    return absl::OkStatus();
  }

  // Real floats give themselves away at once. Only narrow values in wide types take a whole pass.
  absl::Status FindTypes(Intake& intake) const {
    Types widest = WidestTypes(intake.reader->schema());
    for (int field = 0; field < std::ssize(widest); ++field) {
      if (intake.reader->holds_bytes(field)) widest[field] = intake.types[field];
    }
    std::mutex mutex;
    std::atomic<bool> known = intake.types == widest;
    return ParallelFor(intake.reader->pieces(), options_.threads, [&](int64_t piece) {
      if (known) return absl::OkStatus();
      return intake.reader->Scan(piece, [&](const Batch& run) {
        const std::scoped_lock lock(mutex);
        WidenFor(run.fields, intake.types);
        known = intake.types == widest;
        return absl::OkStatus();
      });
    });
  }

  absl::Status Hold(Intake& intake) {
    if (held_bytes_ + intake.BytesAs(intake.types) > options_.max_bytes) return TooLarge(intake);
    std::vector<std::vector<Batch>> pieces(intake.reader->pieces());
    const int threads = ReadingThreads(intake.description().uri, options_.threads);
    ABSL_RETURN_IF_ERROR(ParallelFor(std::ssize(pieces), threads, [&](int64_t piece) {
      return intake.reader->Scan(piece, [&](Batch run) {
        for (Values& field : run.fields) field.bytes.shrink_to_fit();
        const int64_t bytes = run.bytes() + run.size * kOrderBytes;
        pieces[piece].push_back(std::move(run));
        return Take(bytes, intake);
      });
    }));
    for (std::vector<Batch>& runs : pieces) {
      std::ranges::move(runs, std::back_inserter(intake.runs));
    }
    for (const Batch& run : intake.runs) WidenFor(run.fields, intake.types);
    return absl::OkStatus();
  }

  absl::Status WidenAlike() {
    data_.widened = intakes_.front().types[0].dtype != data_.types[0].dtype;
    for (Intake& intake : intakes_) {
      for (Batch& run : intake.runs) {
        const int64_t before = run.bytes();
        run.WidenTo(data_.types);
        ABSL_RETURN_IF_ERROR(Take(run.bytes() - before, intake));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Take(int64_t bytes, const Intake& intake) {
    return (held_bytes_ += bytes) <= options_.max_bytes ? absl::OkStatus() : TooLarge(intake);
  }

  absl::Status TooLarge(const Intake& intake) const {
    const Description& of = intake.description();
    return storage::BadFile(
        of.uri,
        absl::StrFormat(
            "does not fit in the %d MiB that an executor has for it, and this %s cannot be read in "
            "blocks; raise --executor-memory, or convert it with `podring data prepare --format "
            "packed` (or to .npy files, if its labels are not classes)",
            options_.max_bytes >> 20, of.format));
  }

  static absl::StatusOr<LabelCounts> CountLabels(const Intake& intake) {
    LabelCounts counts;
    for (const Batch& run : intake.runs) counts.Add(run.fields.back().as<int32_t>());
    if (!intake.streamed) return counts;

    // Its reader vouches for the labels, and finding them would take a pass over everything.
    if (const std::optional<int> classes = intake.description().classes;
        classes && intake.samples() > 0) {
      counts.Add(*classes - 1, intake.samples());
      return counts;
    }
    ABSL_RETURN_IF_ERROR(intake.reader->ScanLabels([&](const Batch& run) {
      counts.Add(run.fields.back().as<int32_t>());
      return absl::OkStatus();
    }));
    return counts;
  }

  // Only a test split beside a training split may be.
  absl::Status CheckNotEmpty() const {
    for (const Intake& intake : intakes_) {
      const bool test = intake.destination == &data_.test;
      if (intake.samples() > 0 || (test && !spec_.test_only())) continue;
      return storage::BadFile(
          intake.description().uri,
          absl::StrFormat("is empty; give a dataset with something to %s on",
                          intake.destination == &data_.train ? "train" : "run the model"));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int> CountClasses() const {
    const Description& first = intakes_.front().description();
    ABSL_ASSIGN_OR_RETURN(const LabelCounts labels, CountLabels(intakes_.front()));
    // The model has its classes already, and any few of them may be tested.
    if (spec_.test_only())
      return std::max<int>(first.classes.value_or(0), std::ssize(labels.counts()));

    ABSL_ASSIGN_OR_RETURN(const int classes, ClassesOf(first, labels));
    for (const Intake& intake : std::span(intakes_).subspan(1)) {
      ABSL_ASSIGN_OR_RETURN(const LabelCounts others, CountLabels(intake));
      ABSL_RETURN_IF_ERROR(CheckLabels(intake.description(), others, classes));
    }
    return classes;
  }

  absl::StatusOr<std::optional<SampleSums>> SumWhole(const Intake& intake) const {
    if (!intake.streamed) {
      SampleSums sums;
      for (const Batch& run : intake.runs) sums.Add(run);
      return sums;
    }
    // A test split decides no weight, and a pass over it would double what scoring reads.
    if (intake.destination == &data_.test) return std::nullopt;
    return SumIfAffordable(*intake.reader, data_.types,
                           ReadingThreads(intake.description().uri, options_.threads));
  }

  absl::Status MakeSplitsAndChecksums() {
    SampleSums all;
    bool all_whole = true;
    for (Intake& intake : intakes_) {
      ABSL_ASSIGN_OR_RETURN(const std::optional<SampleSums> whole, SumWhole(intake));
      all_whole = all_whole && whole.has_value();
      if (whole) all.Append(*whole);
      *intake.destination = MakeSplit(intake);
      ABSL_ASSIGN_OR_RETURN(*intake.checksums,
                            ChecksumsOf(*intake.reader, **intake.destination, data_.types, whole));
    }
    if (all_whole) data_.crc32c = all.Combined(data_.classes > 0);
    return absl::OkStatus();
  }

  std::unique_ptr<Split> MakeSplit(Intake& intake) const {
    return intake.streamed ? StreamedSplit(*intake.reader, data_.types)
                           : HeldSplit(std::move(intake.runs), intake.description().uri);
  }

  const proto::DataSpec& spec_;
  LoadOptions options_;
  int64_t most_held_;
  std::vector<Intake> intakes_;
  std::atomic<int64_t> held_bytes_ = 0;
  LoadedData data_;
};

absl::StatusOr<LoadedData> LoadSplits(const Dataset& dataset, const proto::DataSpec& spec,
                                      const LoadOptions& options) {
  if (dataset.train().resizer() == nullptr) {
    // Blocks stream well, so they leave half of the memory to the model. Single samples do not,
    // and leave a quarter.
    const int64_t most =
        std::max(options.max_bytes / 2, std::min(options.max_bytes / 4 * 3, kMaxFullShuffleBytes));
    return Loader(dataset, spec, options, most).Load();
  }
  Dataset stored = dataset;
  for (Reader& reader : stored.splits) reader = reader.WithoutResizing();
  if (stored.validation) stored.validation = stored.validation->WithoutResizing();
  ABSL_ASSIGN_OR_RETURN(LoadedData data,
                        Loader(stored, spec, options, BytesForImages(options)).Load());
  ABSL_RETURN_IF_ERROR(ResizeOnFetch(dataset, spec, options, data));
  return data;
}

absl::Status HoldOutValidation(const proto::DataSpec& spec, LoadedData& data) {
  const double fraction = spec.validation_split();
  const int64_t samples = data.train->size();
  const int64_t count = HeldOutSamples(fraction, samples);
  if (count == 0 || count == samples) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--validation-split %g of %d samples leaves none to %s on; change it",
                        fraction, samples, count == 0 ? "validate" : "train"));
  }
  const std::shared_ptr<const Split> whole = std::move(data.train);
  const auto hold_out = spec.validation_last() ? HoldOutLast : HoldOut;
  DividedSplit divided = hold_out(whole, count);
  for (int64_t& end : data.piece_ends) {
    end = spec.validation_last() ? std::min(end, samples - count)
                                 : end - HeldOutBefore(end, samples, count);
  }
  data.train = std::move(divided.kept);
  data.validation = std::move(divided.held_out);
  if (data.test->size() == 0) {
    data.test = hold_out(whole, count).held_out;
    data.notes.emplace_back("there is no test split, so the validation split serves as one too");
  }
  return absl::OkStatus();
}

}  // namespace

int ReadingThreads(std::string_view uri, int cores) {
  return cores + (storage::IsRemote(uri) ? 3 : 0);
}

absl::StatusOr<LoadedData> LoadData(const proto::DataSpec& spec, const LoadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset, OpenDataset(spec));
  return LoadData(dataset, spec, options);
}

absl::StatusOr<LoadedData> LoadData(const Dataset& dataset, const proto::DataSpec& spec,
                                    const LoadOptions& options) {
  absl::StatusOr<LoadedData> loaded = LoadSplits(dataset, spec, options);
  // A file that merely lies beside the training split must not keep that from being trained on.
  if (dataset.guessed_test && IsUnknownLabel(loaded.status())) {
    Dataset alone = dataset;
    alone.splits.pop_back();
    alone.guessed_test = false;
    alone.notes.push_back(absl::StrCat("the test split is left out: ", loaded.status().message()));
    return LoadData(alone, spec, options);
  }
  ABSL_ASSIGN_OR_RETURN(LoadedData data, std::move(loaded));
  if (spec.test_only()) return data;
  if (!data.train->held()) {
    data.notes.emplace_back(data.resized ||
                                    ShufflesInBlocks(data.train->size(), data.sample_bytes())
                                ? "the dataset is too large to hold, so it is streamed"
                                : "the dataset is streamed a sample at a time, which is slow; "
                                  "raise --executor-memory to hold it");
  }
  if (spec.validation_split() > 0) {
    ABSL_RETURN_IF_ERROR(HoldOutValidation(spec, data));
  }
  return data;
}

}  // namespace podring
