// Turns a user's PyTorch model into podring's, with the help of Python and podring-executor, since
// the driver has neither Python nor LibTorch. A fault is one line that names the user's file.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

#include "podring/podring.h"
#include "proto/model.pb.h"

namespace podring {

// What a model.py is traced for.
struct TracedJob {
  int epochs = 1;
  int64_t steps = 0;
  int64_t executor_bytes =
      0;  // The memory for its weights and optimizer, or 0 if that is not known.
};

// Runs the creator functions of the model.py that `options` names, and imports their trace. Any
// scheduler is followed for `epochs`, or if it steps after each batch, for at least `steps`.
absl::StatusOr<proto::SavedModel> TraceModelFile(const ContextOptions& context,
                                                 const ModelOptions& options,
                                                 const proto::Catalog& catalog,
                                                 const TracedJob& traced);

// A .pt2, TorchScript or trace file. `find_catalog` is asked only if it does not hold its inputs.
absl::StatusOr<proto::SavedModel> ImportModelFile(
    const ContextOptions& context, const std::string& uri,
    absl::FunctionRef<absl::StatusOr<proto::Catalog>()> find_catalog);

// As the tracer reads it.
std::string CatalogJson(const proto::Catalog& catalog);

}  // namespace podring
