// What a job on a table of series needs of its options and its model.
#pragma once

#include <absl/status/statusor.h>

#include "driver/job/model_source.h"

namespace podring {

// Sets the windowing that the flags ask for, if they ask for any.
absl::Status AddWindowFlags(const DataOptions& options, proto::DataSpec& spec);

// Fits the spec's windowing to its data. The flags must have given all of it.
absl::StatusOr<proto::TableCensus> SurveyWindows(const TableSurveyor& surveyor,
                                                 const proto::DataSpec& data);

// What the windows offer a model that is to be traced.
absl::StatusOr<proto::Catalog> CatalogOfWindows(const proto::Windowing& windowing);

// Has the model remember its windows, and gives it their usual loss if it has none.
void RememberWindows(const proto::Windowing& windowing, proto::SavedModel& saved);

// The zoo's tcn with fresh weights. Fills in what `options` leave to its recipe.
absl::StatusOr<ModelSource> TcnSource(const proto::TableCensus& census, FitOptions& options);

// `data` has the model's schema. Its flags may name other columns for the time and the id, and must
// agree with the rest.
absl::Status RequestWindows(const ModelSource& source, proto::DataSpec& data);

// Refuses a model that would take a window, or give a horizon, with its axes swapped.
absl::Status CheckFitsWindows(const std::string& name, const Model& model,
                              const proto::Windowing& windowing,
                              const proto::TrainingSpec& training);

}  // namespace podring
