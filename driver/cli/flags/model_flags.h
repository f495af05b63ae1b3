// The flags of the commands that take a dataset and a model.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "driver/cli/commands/apply.h"
#include "driver/cli/commands/import.h"
#include "driver/cli/commands/train.h"
#include "driver/cli/flags/flags.h"
#include "podring/podring.h"

namespace podring {

Syntax<FitOptions::Precision> Precisions();

// --output and --overwrite.
void AddOutputFlags(CLI::App& app, std::string& output, bool& overwrite, bool required,
                    const std::string& help);

// Returns the flag called `name`, which gives the dataset.
CLI::Option* AddDataFlags(CLI::App& app, const std::string& name, std::string& uri,
                          DataOptions& reading);

void AddSeriesFlags(CLI::App& app, DataOptions& reading);

// Returns --data, which `explain` can do without.
CLI::Option* AddTrainFlags(CLI::App& app, TrainCommand& train);

void AddApplyFlags(CLI::App& app, ApplyCommand& command);

void AddImportFlags(CLI::App& app, ImportCommand& command);

}  // namespace podring
