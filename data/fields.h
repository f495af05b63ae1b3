// Decides which of a source's columns make each field of a sample. This is the one place where
// anything is inferred about them, and whatever it infers goes to the log.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "data/arrangement.h"
#include "data/photos/image_field.h"
#include "proto/job.pb.h"

namespace podring {

inline constexpr std::string_view kNoLabelColumn = "none";

// The inputs and then the labels.
struct Fields {
  proto::Schema schema;
  Selection selection;
  std::vector<Arrangement> arrangements;  // Of the values as they are stored.
  std::vector<ImageField> images;         // Those that a Resizer makes.
  std::vector<std::string> notes;
};

// Completes the spec's schema. With `settled`, that is another split's, and nothing is inferred
// anew. INVALID_ARGUMENT names a column that is missing or that cannot be read.
absl::StatusOr<Fields> ChooseFields(const Source& source, const Description& description,
                                    const proto::DataSpec& spec, bool settled = false);

// The columns that are neither ignored nor an index.
struct ColumnUses {
  std::vector<int> features;
  std::vector<int> labels;
};

absl::StatusOr<ColumnUses> FindColumnUses(const Source& source, const Description& description,
                                          proto::DataSpec spec, bool needs_label);

// Looks at the first samples too. What cannot be read has a fault, or is left out.
proto::Catalog MakeCatalog(const Source& source, const Description& description,
                           proto::DataSpec spec);

}  // namespace podring
