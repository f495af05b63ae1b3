#pragma once

#include <string>
#include <utility>
#include <vector>

#include "models/graph/model.h"
#include "proto/job.pb.h"

namespace podring {

// A job's opening lines. They show the settings that it ended up with, wherever those came from.
std::vector<std::string> RecipeLines(const proto::TrainingSpec& training, const Model& model);

// The same in full, as names and values: the main settings, and any other that is in effect.
std::vector<std::pair<std::string, std::string>> RecipeSettings(const proto::TrainingSpec& training,
                                                                const Model& model);

}  // namespace podring
