// Delimited text, gzipped or not, with a sample in each row.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "data/formats/part_writer.h"
#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

absl::StatusOr<std::unique_ptr<Source>> OpenCsv(std::vector<storage::Entry> parts,
                                                const ReadOptions& options);

absl::StatusOr<std::unique_ptr<PartWriter>> NewCsvWriter(const PartSpec& spec,
                                                         storage::Writer& file);

// It has a header if the columns have names.
absl::StatusOr<std::unique_ptr<TableWriter>> NewCsvTableWriter(const RawBatch& columns,
                                                               storage::Writer& file);
// Likewise, but it puts an apostrophe before text that a spreadsheet would run as a formula.
absl::StatusOr<std::unique_ptr<TableWriter>> NewSheetWriter(const RawBatch& columns,
                                                            storage::Writer& file);

// A value as those write it, without quotes. A date is as ISO 8601 has it.
std::string TextOfValue(const RawColumn& column, int64_t index);

}  // namespace podring
