// Turns a user's PyTorch model into podring's, with the help of Python and podring-executor, since
// the driver has neither Python nor LibTorch. A fault is one line that names the user's file.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

#include "driver/job/import_cache.h"
#include "driver/job/warm_importer.h"
#include "podring/podring.h"
#include "proto/model.pb.h"

namespace podring {

// What a model.py is traced for.
struct TracedJob {
  int epochs = 1;
  int64_t steps = 0;
  // The memory for its weights and optimizer, or 0 if that is not known.
  int64_t executor_bytes = 0;
  // How far earlier jobs have taken its scheduler.
  int earlier_epochs = 0;
  int64_t earlier_steps = 0;
};

// Traces the model.py or the .keras file that `options` names, and imports the trace. Any
// scheduler is followed for `epochs`, or if it steps after each batch, for at least `steps`.
absl::StatusOr<proto::SavedModel> TraceModelFile(const ContextOptions& context,
                                                 const ModelOptions& options,
                                                 const proto::Catalog& catalog,
                                                 const TracedJob& traced,
                                                 ImportCache* cache = nullptr);

// A .pt2, TorchScript or trace file. `find_catalog` is asked only if it does not hold its inputs.
absl::StatusOr<proto::SavedModel> ImportModelFile(
    const ContextOptions& context, const std::string& uri,
    absl::FunctionRef<absl::StatusOr<proto::Catalog>()> find_catalog, ImportCache* cache = nullptr);

// A trace that the Python package has written. Messages call it `name`.
absl::StatusOr<proto::SavedModel> ImportTrace(const ContextOptions& context,
                                              const std::string& file, const std::string& name,
                                              WarmImporter& importer);

// Has Keras build the model, and write it with these weights as a .keras file. With `raw_input` it
// begins with the model's normalization.
absl::StatusOr<absl::Cord> ExportKeras(const std::string& name, const proto::SavedModel& saved,
                                       bool raw_input);

}  // namespace podring
