// Turns a user's PyTorch model into podring's, with the help of Python and podring-executor, since
// the driver has neither Python nor LibTorch. A fault is one line that names the user's file.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

#include "common/shape.h"
#include "data/label_summary.h"
#include "podring/podring.h"
#include "proto/model.pb.h"

namespace podring {

// Runs the creator functions of the model.py that `options` names, and imports their trace. Any
// scheduler is followed for `epochs`, or if it steps after each batch, for at least `steps`.
absl::StatusOr<proto::SavedModel> TraceModelFile(const ContextOptions& context,
                                                 const ModelOptions& options, const Shape& shape,
                                                 const LabelSummary& labels, int epochs,
                                                 int64_t steps);

// A .pt2, TorchScript or trace file. `find_shape` is asked only if the file does not hold its
// input's shape and `shape` is none.
absl::StatusOr<proto::SavedModel> ImportModelFile(
    const ContextOptions& context, const std::string& uri, const std::optional<Shape>& shape,
    absl::FunctionRef<absl::StatusOr<Shape>()> find_shape);

}  // namespace podring
