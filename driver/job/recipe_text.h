#pragma once

#include <string>
#include <vector>

#include "models/graph/model.h"
#include "proto/job.pb.h"

namespace podring {

// A job's opening lines. They show the settings that it ended up with, wherever those came from.
std::vector<std::string> RecipeLines(const proto::TrainingSpec& training, const Model& model);

}  // namespace podring
