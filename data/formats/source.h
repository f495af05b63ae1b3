// What the reader of every format offers: its columns as they are stored, and a way to decode any
// of them. Which make a sample is for data/fields.h to decide.
//
// A fault in a file is INVALID_ARGUMENT, in one line that names the file, the place in it, the
// cause and the fix. Storage's errors pass through.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/range.h"
#include "data/formats/cells.h"
#include "data/formats/table.h"

namespace podring {

// Readers hand over about this much at a time, and hold only a few times as much.
inline constexpr int64_t kRunBytes = 1 << 20;

enum class WantedSplit : uint8_t {
  kTraining,  // With any test split that is beside it.
  kAny,       // Likewise, but a test split alone will do.
  kTest,      // If there is one, the training split need not be opened.
};

// Whether a table that has the names of image files stands for those images.
enum class ImageTable : uint8_t { kIfNothingElse, kYes, kNo };

// What a reader needs to know of the job to find its files and its labels.
struct ReadOptions {
  std::string label_column;      // As --label-column has it.
  std::string remembered_label;  // The column that the model was trained on, if it has one.
  bool labelled = true;       // If not, there may be labels, which must not be taken for features.
  bool all_features = false;  // The user says that no column is a label.
  WantedSplit split = WantedSplit::kTraining;
  int64_t features = 0;             // The values in a sample, if they are known.
  bool classes_as_text = false;     // Numbered folders get their labels as other folders do.
  bool classes_as_numbers = false;  // Their numbers are their labels, however far apart.
  // Whether ScanRaw is to be used, for which delimited text may be more than numbers.
  bool as_table = false;
  bool headerless = false;               // Such text is known to have no header,
  std::vector<std::string> known_names;  // or its header to have some of these.
  ImageTable image_table = ImageTable::kIfNothingElse;
  std::string image_folder;  // As --image-folder has it.
};

// How a column of text spells its numbers.
struct NumberStyle {
  enum class Mark : uint8_t { kPoint, kComma, kUnclear };

  Mark decimal_mark = Mark::kPoint;  // The other one may group thousands.
  std::string unit;                  // That follows them.
};

struct Column {
  // What the format, or the layout of its files, makes of it.
  enum class Role : uint8_t { kUnsaid, kSamples, kLabel, kIndex, kDerived };
  enum class Kind : uint8_t { kNumber, kText, kDate, kOther };
  enum class Channels : uint8_t { kUnknown, kFirst, kLast };

  std::string name;           // Empty if the file has no names.
  std::vector<int64_t> dims;  // As stored, such as {32, 32, 3}. None for a single number.
  std::string fault;          // Why it cannot be decoded, to follow its name: "holds text".
  std::string uri;            // If it has a file of its own.
  Role role = Role::kUnsaid;
  Channels channels = Channels::kUnknown;  // Which of three dims they are, if the format says.
  uint8_t image_bits = 0;                  // 8 or 16 if the values are the pixels of images.
  bool bytes = false;                      // Whether the values are known to be bytes,
  bool integers = false;                   // or wider integers.
  bool encoded = false;  // Whether each sample is an image file. `dims` are then the first one's.
  bool mask = false;     // Whether those have a class for each pixel. They are read only encoded.
  // For ScanRaw, which reads all kinds but the last.
  Kind kind = Kind::kNumber;
  bool list = false;            // Whether a row has a list whose length may vary.
  bool has_gaps = false;        // Whether some values are known to be missing.
  bool fault_is_whole = false;  // Whether `fault` is a message by itself.
  bool partition = false;       // Whether the names of folders hold it.
  NumberStyle style;

  int64_t size() const { return CountOf(dims); }
};

// What opening a source finds out, from headers and the first sample.
struct Description {
  std::string format;      // As users call it: "CSV".
  std::string uri;         // To name in a message about the samples as a whole.
  std::string labels_uri;  // Likewise, if the labels have a file of their own.
  std::vector<Column> columns;
  std::string label_column;              // Stands in for --label-column, if a manifest has it.
  std::optional<Column> prepared;        // All features as one, likewise.
  std::optional<int64_t> samples;        // If headers say. Reading gives that many, or fails.
  std::optional<int> classes;            // If the format records it. Labels are then below it.
  std::vector<std::string> class_names;  // By label, if the format has names.
  std::vector<std::string> assumptions;  // Guesses for the log: "the label is the first column".
  bool columns_apart = false;      // Whether a RandomAccessSource reads only the selected columns.
  bool ambiguous_classes = false;  // Whether ReadOptions::classes_as_text would change a label.
  // CRC-32Cs that are known without reading the samples.
  std::optional<uint32_t> prepared_crc32c;    // As proto::Manifest has it.
  std::optional<uint32_t> file_sizes_crc32c;  // If each sample is a file.
  uint32_t file_versions_crc32c = 0;          // Likewise, with the files' names.
  std::vector<int64_t> piece_samples;         // If headers say. It can then be streamed by pieces.
  int64_t encoded_bytes = 0;  // About what a sample's encoded columns take, if that is known.
  bool only_raw = false;      // Whether it has no Scan, but only ScanRaw.
  bool padded = false;        // Whether spaces around its text are left out.
};

// The columns that make one field of a Batch, in order. None of them has a fault.
struct Selected {
  std::vector<int> columns;
  proto::Field::Type type = proto::Field::REALS;
  bool encoded = false;  // Asks for Values::images, of one column that is encoded.
};
using Selection = std::vector<Selected>;

// About what a sample of the selection takes, once it is decoded.
int64_t DecodedBytes(const Description& description, const Selection& selection);

class RandomAccessSource;

// One split of a dataset: its samples in order, cut into pieces that decode independently. How it
// is cut depends on the files alone. Any number of threads may read it at once.
class Source {
 public:
  // Takes a run of at least one sample. Runs may differ in their dtypes.
  using Sink = absl::FunctionRef<absl::Status(Batch)>;

  explicit Source(Description description) : description_(std::move(description)) {}
  virtual ~Source() = default;

  const Description& description() const { return description_; }

  virtual int64_t pieces() const = 0;
  // Decodes a piece, which may be empty. Stops at the sink's first error, and returns it.
  virtual absl::Status Scan(int64_t piece, const Selection& selection, Sink sink) const = 0;

  // Likewise, but it gives these columns as they are stored. By default they are what Scan gives.
  virtual absl::Status ScanRaw(int64_t piece, std::span<const int> columns, RawSink sink) const;
  // The file that has the piece.
  virtual std::string_view FileOf(int64_t /*piece*/) const { return description_.uri; }

  // The path within the split of the image file that is this sample. Empty if samples are no files.
  virtual std::string ImageName(int64_t /*sample*/) const { return ""; }
  // The URIs of the images and masks that a table names.
  virtual std::vector<std::string> ListedFiles() const { return {}; }

  // Null unless any range of samples can be read without decoding those before it.
  virtual const RandomAccessSource* random_access() const { return nullptr; }

 private:
  Description description_;
};

// A source that can be read in blocks, and so streamed. Its description has `samples`.
class RandomAccessSource : public Source {
 public:
  explicit RandomAccessSource(Description description);

  int64_t size() const { return description().samples.value_or(0); }
  virtual absl::StatusOr<Batch> Read(Range range, const Selection& selection) const = 0;

  int64_t pieces() const final { return CeilDiv(size(), samples_per_piece_); }
  absl::Status Scan(int64_t piece, const Selection& selection, Sink sink) const final;
  const RandomAccessSource* random_access() const final { return this; }

 private:
  int64_t samples_per_piece_;
};

// The sources in a file or folder that can hold both splits.
struct Splits {
  std::unique_ptr<Source> train;  // May be null unless WantedSplit::kTraining.
  std::unique_ptr<Source> test;   // May be null.
  std::function<absl::StatusOr<std::unique_ptr<Source>>()> open_validation;  // If it has a third.
};

}  // namespace podring
