// What the reader of every format offers. A fault in a file is INVALID_ARGUMENT, in one line that
// names the file, the place in it, the cause and the fix. Storage's errors pass through.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/range.h"
#include "data/formats/samples.h"

namespace podring {

// Readers hand over about this much at a time, and hold only a few times as much.
inline constexpr int64_t kRunBytes = 1 << 20;

enum class LabelKind : uint8_t {
  kClasses,
  kNumbers,
  kSkipped,  // There may be labels, which must not be taken for features.
  kAbsent,   // The user says that every column is a feature.
};

enum class WantedSplit : uint8_t {
  kTraining,  // With any test split that is beside it.
  kAny,       // Likewise, but a test split alone will do.
  kTest,      // If there is one, the training split need not be opened.
};

struct ReadOptions {
  // A column's, feature's or array's name, "first", "last", or a position from 1. Empty: guess.
  // In CSV, labels that are not classes may be several columns, between commas.
  std::string label_column;
  LabelKind labels = LabelKind::kClasses;
  WantedSplit split = WantedSplit::kTraining;
  int64_t features = 0;          // The values in a sample, if the user gave a shape.
  bool classes_as_text = false;  // Numbered folders get their labels as other folders do.

  bool labelled() const { return labels == LabelKind::kClasses || labels == LabelKind::kNumbers; }
};

// What opening a source finds out, from headers and the first sample.
struct Description {
  enum class Channels : uint8_t { kUnknown, kFirst, kLast };

  std::string format;      // As users call it: "CSV".
  std::string uri;         // To name in a message about the samples as a whole.
  std::string labels_uri;  // Likewise, if the labels have a file of their own.
  // Of one sample as it is stored, such as {784} or {32, 32, 3}. At most kMaxFeatures values.
  std::vector<int> dims;
  Channels channels = Channels::kUnknown;  // Which of three dims they are, if the format says.
  std::optional<int64_t> samples;          // If headers say. Reading gives that many, or fails.
  std::optional<ValueType> type;           // If known without reading the values.
  std::optional<int> classes;              // If the format records it. Labels are then below it.
  int64_t target_size = 1;                 // The numbers in a label, if labels are numbers.
  std::vector<int64_t> target_dims;        // Of those, if the format says.
  std::vector<std::string> class_names;    // By label, if the format has names.
  std::vector<std::string> feature_names;  // If each value has a column with a name.
  std::vector<std::string> assumptions;    // Guesses for the log: "the label is the first column".
  int image_bits = 0;         // 8 or 16 if the values are known to be the pixels of images.
  bool labels_apart = false;  // Whether a RandomAccessSource reads its labels without the values.
  bool ambiguous_classes = false;  // Whether ReadOptions::classes_as_text would change a label.
  // CRC-32Cs that are known without reading the samples.
  std::optional<uint32_t> prepared_crc32c;    // As proto::Manifest has it.
  std::optional<uint32_t> file_sizes_crc32c;  // If each sample is a file.
  uint32_t file_versions_crc32c = 0;          // Likewise, with the files' names.

  int64_t features() const;
};

class RandomAccessSource;

// One split of a dataset: its samples in order, cut into pieces that decode independently. How it
// is cut depends on the files alone. Any number of threads may read it at once.
class Source {
 public:
  // Takes a run of at least one sample. Runs may differ in type.
  using Sink = absl::FunctionRef<absl::Status(Samples)>;

  explicit Source(Description description) : description_(std::move(description)) {}
  virtual ~Source() = default;

  const Description& description() const { return description_; }

  virtual int64_t pieces() const = 0;

  // Decodes a piece, which may be empty. Stops at the sink's first error, and returns it.
  virtual absl::Status Scan(int64_t piece, Sink sink) const = 0;

  // Null unless any range of samples can be read without decoding those before it.
  virtual const RandomAccessSource* random_access() const { return nullptr; }

 private:
  Description description_;
};

// A source that can be read in blocks, and so streamed. Its description has `samples`.
class RandomAccessSource : public Source {
 public:
  using Source::Source;

  int64_t size() const { return description().samples.value_or(0); }

  virtual absl::StatusOr<Samples> Read(Range range) const = 0;

  // Override it where labels can be read without the values.
  virtual absl::StatusOr<std::vector<int32_t>> ReadLabels(Range range) const;
  // For labels that are numbers and are apart. Override it unless the format holds only classes.
  virtual absl::StatusOr<std::vector<float>> ReadTargets(Range range) const;

  int64_t pieces() const final;
  absl::Status Scan(int64_t piece, Sink sink) const final;
  const RandomAccessSource* random_access() const final { return this; }

 private:
  int64_t samples_per_piece() const;
};

// The sources in a file or folder that can hold both splits.
struct Splits {
  std::unique_ptr<Source> train;  // May be null unless WantedSplit::kTraining.
  std::unique_ptr<Source> test;   // May be null.
};

}  // namespace podring
