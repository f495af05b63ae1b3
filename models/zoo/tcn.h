// The zoo's forecaster: a temporal convolutional network beside a linear map of each label's past.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string_view>

#include "models/graph/model.h"
#include "models/graph/weights.h"
#include "models/zoo/recipe.h"
#include "proto/schema.pb.h"

namespace podring {

inline constexpr std::string_view kTcn = "tcn";

// It takes [window, features] and gives [horizon, labels], both in the data's own units.
absl::StatusOr<Model> TcnModel(const proto::Windowing& windowing);

// Its last layers start at zero, so its first forecast is each window's mean.
Weights TcnWeights(const Model& model, uint64_t seed);

AdamWRecipe TcnRecipeFor(int64_t windows);

}  // namespace podring
