// Finds a dataset's splits, and opens them for the fields that a job wants.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/fields.h"
#include "data/schema.h"
#include "storage/storage.h"

namespace podring {

class Resizer;

// A source whose samples come out alike from every format: as the schema's inputs and then its
// labels, arranged as it says, and in the narrowest dtypes. Labels are never bytes.
class Reader {
 public:
  Reader(std::shared_ptr<const Source> source, Description description, Fields fields);

  const Source& source() const { return *source_; }
  const Description& description() const { return description_; }
  const proto::Schema& schema() const { return fields_.schema; }
  const Selection& selection() const { return fields_.selection; }
  bool has_classes() const { return !schema().labels().empty() && TargetSize(schema()) == 0; }
  // Whether the file's own types show that the field's values are bytes.
  bool holds_bytes(int field) const;

  // Numbers the classes as `names` does, if the source has names and all of them are among those.
  void NumberClassesAs(const google::protobuf::RepeatedPtrField<std::string>& names);
  void ReadAsIntegers(int field) { fields_.selection[field].type = proto::Field::INTEGERS; }

  int64_t pieces() const { return source_->pieces(); }
  // The fields before `first_field` are left empty, here and in Read. With a resizer it is 0.
  absl::Status Scan(int64_t piece, Source::Sink sink, int first_field = 0) const;
  absl::Status ScanLabels(Source::Sink sink) const;  // Of all pieces.

  // Whether any samples can be read without decoding all before them.
  bool streamable() const {
    return random_access() != nullptr || !description_.piece_samples.empty();
  }
  // Null if that holds only for whole pieces, or not at all, and then Read may not be called.
  const RandomAccessSource* random_access() const { return source_->random_access(); }
  absl::StatusOr<Batch> Read(Range range, int first_field = 0) const;

  // Null unless images are resized or have masks. Scan and Read then give evaluation's view of
  // them.
  const std::shared_ptr<const Resizer>& resizer() const { return resizer_; }
  // Gives the samples as that takes them. A field of encoded images has no values.
  Reader WithoutResizing() const;
  // About what those images add to a sample.
  int64_t encoded_bytes() const;

 private:
  void Normalize(Batch& run, int first_field) const;

  std::shared_ptr<const Source> source_;
  Description description_;  // The source's, and what else is known.
  Fields fields_;
  std::shared_ptr<const Resizer> resizer_;
  std::vector<int32_t> class_numbers_;  // By the source's own. Empty if they stay.
};

// A dataset whose files are found and whose headers are read. Their versions are fixed from now on.
struct Dataset {
  // The training split, and then any test split. With DataSpec.test_only, only the split to test
  // on.
  std::vector<Reader> splits;
  std::optional<Reader> validation;  // All have the same fields.
  std::vector<std::string> notes;    // What was assumed, for the log.
  bool ambiguous_classes = false;    // As in proto::DataInfo.
  bool guessed_test = false;         // Whether only its name made the test split that.
  // Its files and its folders of images, even those of a split that is not read this time.
  std::vector<storage::Entry> files;

  // Opaque. It differs once any of its files has been written, added or removed.
  std::string Version() const;

  const Reader& train() const { return splits.front(); }
  const proto::Schema& schema() const { return train().schema(); }
};

// As --test-data and --validation-data take it.
inline constexpr std::string_view kNoSplit = "none";

// What can be checked without a look at the files.
absl::Status CheckDataSpec(const proto::DataSpec& spec);

// A fault in the files is INVALID_ARGUMENT or NOT_FOUND, and names the file.
absl::StatusOr<Dataset> OpenDataset(const proto::DataSpec& spec);

struct StoredSplit {
  std::unique_ptr<Source> source;
  Description description;
};

// The split that OpenDataset would put first, and any others beside it, for ScanRaw.
absl::StatusOr<StoredSplit> OpenStored(proto::DataSpec spec, std::vector<storage::Entry>& files,
                                       StoredSplit* test = nullptr,
                                       StoredSplit* validation = nullptr);

// Of the split that OpenDataset would put first, whatever the spec says of labels.
absl::StatusOr<proto::Catalog> ReadCatalog(proto::DataSpec spec);

// The numbers in a sample's labels.
int64_t LabelSize(const proto::Catalog& catalog);

}  // namespace podring
