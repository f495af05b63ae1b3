#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "driver/job/model_source.h"
#include "models/graph/weights.h"
#include "models/zoo/recipe.h"
#include "podring/podring.h"
#include "proto/table.pb.h"

namespace podring {

// A model of the zoo that has taken its sizes from a table, and normalizes its own inputs. Fills in
// what `options` leave to its recipe.
ModelSource SizedSource(std::string_view name, const Model& model, const Weights& weights,
                        const AdamWRecipe& usual, FitOptions& options);

// The zoo's model for this table, with its first weights. Fills in what `options` leave to it.
absl::StatusOr<ModelSource> TabularSource(const proto::TableCensus& census, FitOptions& options);

}  // namespace podring
