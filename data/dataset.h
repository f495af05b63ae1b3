#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/shape.h"
#include "data/arrangement.h"
#include "data/formats/source.h"
#include "proto/job.pb.h"
#include "storage/storage.h"

namespace podring {

// A source whose samples come out alike from every format: as [channel][y][x], as bytes
// wherever a run's values are bytes, and with labels of the kind that was asked for.
class Reader {
 public:
  Reader(std::shared_ptr<const Source> source, Description description, Arrangement arrangement,
         LabelKind labels = LabelKind::kClasses);

  const Description& description() const { return description_; }
  const Shape& shape() const { return arrangement_.shape; }
  int64_t target_size() const {
    return labels_ == LabelKind::kNumbers ? description_.target_size : 0;
  }

  int64_t pieces() const { return source_->pieces(); }
  absl::Status Scan(int64_t piece, Source::Sink sink) const;

  // Null if it cannot be read in blocks, and then Read may not be called.
  const RandomAccessSource* random_access() const { return source_->random_access(); }
  absl::StatusOr<Samples> Read(Range range) const;

 private:
  Samples Normalized(Samples samples) const;

  std::shared_ptr<const Source> source_;
  Description description_;  // The source's, and what else is known.
  Arrangement arrangement_;
  LabelKind labels_;
};

// A dataset whose files are found and whose headers are read. Their versions are fixed from now on.
struct Dataset {
  // The training split, and then any test split. With DataSpec.test_only, only the split to test
  // on.
  std::vector<Reader> splits;
  std::optional<Reader> validation;  // From DataSpec.validation_uri. All are of one shape.
  std::vector<std::string> notes;    // What was assumed, for the log.
  bool ambiguous_classes = false;    // As in proto::DataInfo.
  // Its files and its folders of images, even those of a split that is not read this time.
  std::vector<storage::Entry> files;

  // Opaque. It differs once any of its files has been written, added or removed.
  std::string Version() const;

  const Reader& train() const { return splits.front(); }
  const Shape& shape() const { return train().shape(); }
  const std::vector<std::string>& class_names() const { return train().description().class_names; }
};

// What can be checked without a look at the files.
absl::Status CheckDataSpec(const proto::DataSpec& spec);

// A fault in the files is INVALID_ARGUMENT or NOT_FOUND, and names the file.
absl::StatusOr<Dataset> OpenDataset(const proto::DataSpec& spec);

}  // namespace podring
