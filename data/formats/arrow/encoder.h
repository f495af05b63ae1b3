#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "data/formats/arrow/module.h"

namespace podring {

absl::StatusOr<std::unique_ptr<ParquetEncoder>> NewArrowEncoder(
    const ParquetEncoder::Options& options, storage::Writer& file);

absl::StatusOr<std::unique_ptr<TableWriter>> NewArrowTableWriter(const RawBatch& columns,
                                                                 storage::Writer& file);

}  // namespace podring
