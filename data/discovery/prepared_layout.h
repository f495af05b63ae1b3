// Where the files of a prepared dataset go: OUTPUT/FORMAT/SPLIT/PART, as TensorFlowOnSpark has
// them.
#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/part_writer.h"
#include "data/formats/table.h"
#include "proto/data.pb.h"

namespace podring {

inline constexpr int kMaxPartitions = 100'000;  // Their names have five digits, and sort as text.
inline constexpr std::array<std::string_view, 2> kSplitFolders = {"train", "test"};

struct OutputFormat {
  std::string_view name;
  std::string_view folder;
  std::string_view part_prefix;
  std::string_view extension;
  std::string_view label_column;  // If its files do not name it.
  NewPartWriter new_writer;
  // Null if it holds only numbers.
  absl::StatusOr<std::unique_ptr<TableWriter>> (*new_table_writer)(const RawBatch&,
                                                                   storage::Writer&);

  std::string SplitFolder(std::string_view root, int split) const;
  std::string Part(std::string_view root, int split, int64_t partition) const;
};

std::vector<std::string_view> OutputFormatNames();
bool IsFormatFolder(std::string_view name);

// The destination's formats, each once. INVALID_ARGUMENT if one is unknown.
absl::StatusOr<std::vector<OutputFormat>> FormatsOf(const proto::Destination& destination);

// The root under which a run's parts wait until all are written.
std::string StagingRoot(const proto::Destination& destination);

}  // namespace podring
