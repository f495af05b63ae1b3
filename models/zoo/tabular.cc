#include "models/zoo/tabular.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "models/graph/builder.h"

namespace podring {

absl::StatusOr<Model> TabularModel(const TabularSizes& sizes) {
  const bool large = sizes.rows >= 100'000;
  const int64_t dim = large ? 16 : 8;
  const int width = large ? 256 : 64;
  GraphBuilder g;
  std::vector<int> parts;
  if (sizes.numbers > 0) parts.push_back(g.AddInput("numbers", kFloat32, sizes.numbers));
  if (!sizes.categories.empty()) {
    GraphBuilder::Dims offsets;
    int64_t rows = 0;
    for (const int64_t indices : sizes.categories)
      offsets.push_back(std::exchange(rows, rows + indices));
    const int ids = g.AddInput("categories", kInt64, std::ssize(offsets));
    parts.push_back(g.Embedding("embedding", ids, offsets, rows, dim));
  }
  for (int i = 0; const auto& [name, length, indices] : sizes.lists) {
    parts.push_back(g.MeanEmbedding(absl::StrCat("bags.", i++), g.AddInput(name, kInt64, length),
                                    indices, dim));
  }
  int x = g.Relu(g.Linear("fc1", g.Join(parts), width));
  x = g.Relu(g.Linear("fc2", x, width / 2));
  x = g.Linear("fc3", x, static_cast<int>(sizes.outputs));
  if (!sizes.label_means.empty())
    x = g.ScaleAndShift("label", x, sizes.label_deviations, sizes.label_means);
  return g.Finish(x);
}

// A small table needs enough steps, and a large one learns its rare ids by heart in a few passes.
AdamWRecipe TabularRecipeFor(int64_t rows) {
  constexpr int64_t kSteps = 600;
  const int64_t batch =
      rows >= 2'000'000 ? 1024 : std::clamp<int64_t>(std::bit_floor<uint64_t>(rows / 16), 16, 256);
  return {.epochs = static_cast<int>(std::clamp<int64_t>(CeilDiv(kSteps, CeilDiv(rows, batch)),
                                                         rows >= 2'000'000 ? 1 : 3, 60)),
          .batch_size = static_cast<int>(batch),
          .learning_rate = 0.005,
          .weight_decay = 0.05};
}

}  // namespace podring
