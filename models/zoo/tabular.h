// The zoo's model for tables: embeddings and scaled numbers, side by side into a perceptron.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "models/graph/model.h"
#include "models/zoo/recipe.h"

namespace podring {

inline constexpr std::string_view kTabular = "tabular";

// Its inputs are "numbers" and "categories", if there are any, and then the lists.
struct TabularSizes {
  struct List {
    std::string name;
    int64_t length = 0;
    int64_t indices = 0;
  };

  int64_t rows = 0;  // Of the training split.
  int64_t numbers = 0;
  std::vector<int64_t> categories;  // How many indices each has.
  std::vector<List> lists;
  int64_t outputs = 0;
  // Of each label, if they are numbers. The net learns them standardized, and gives them as stored.
  std::vector<float> label_means;
  std::vector<float> label_deviations;
};

absl::StatusOr<Model> TabularModel(const TabularSizes& sizes);

AdamWRecipe TabularRecipeFor(int64_t rows);

}  // namespace podring
