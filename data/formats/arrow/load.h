#pragma once

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>

#include "common/os/modules.h"
#include "data/formats/arrow/module.h"

namespace podring {

inline absl::StatusOr<const ArrowModule*> LoadArrowModule() {
  ABSL_ASSIGN_OR_RETURN(void* entry, LoadFromModule("libpodring_parquet.so", "PodringArrowModule",
                                                    "the Parquet module"));
  return reinterpret_cast<decltype(&PodringArrowModule)>(entry)();
}

}  // namespace podring
