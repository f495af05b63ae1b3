// Decides whether a dataset is a table that needs encodings, and how each of its columns is read.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "data/dataset.h"
#include "proto/table.pb.h"

namespace podring {

// Whether one of the features is an image, or holds whole samples as bytes.
bool HaveImage(const Description& description, const std::vector<int>& features);

struct RuledColumn {
  int place = 0;
  proto::ColumnRule rule;  // With a name and a type.
  std::string mention;     // For messages.
  bool padded = false;
};

struct OpenTable : StoredSplit {
  std::vector<RuledColumn> columns;  // Those to count. None if the data needs no encodings.
  bool tabular = false;              // Whether that is the model.
  bool by_position = false;
  int64_t file_bytes = 0;
};

// Of the training split. INVALID_ARGUMENT names a rule's column that it lacks.
absl::StatusOr<OpenTable> OpenForCensus(const proto::SurveyTable& survey);

// Whether reading the column takes more than decoding numbers.
bool NeedsEncoding(const Column& column);

}  // namespace podring
