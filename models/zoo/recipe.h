#pragma once

namespace podring {

// How a model that takes its sizes from a table trains, with AdamW on a one-cycle schedule.
struct AdamWRecipe {
  int epochs = 1;
  int batch_size = 1;
  double learning_rate = 0;
  double weight_decay = 0;
};

}  // namespace podring
