// Apache Parquet, with a sample in each row.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "data/formats/part_writer.h"
#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

absl::StatusOr<std::unique_ptr<Source>> OpenParquet(std::vector<storage::Entry> parts);

absl::StatusOr<std::unique_ptr<PartWriter>> NewParquetWriter(const PartSpec& spec,
                                                             storage::Writer& file);

absl::StatusOr<std::unique_ptr<TableWriter>> NewParquetTableWriter(const RawBatch& columns,
                                                                   storage::Writer& file);

}  // namespace podring
