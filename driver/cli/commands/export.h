#pragma once

#include <string>

#include "driver/cli/console/outcome.h"

namespace podring {

struct ExportCommand {
  std::string model;
  std::string output;
  bool raw_input = false;
  bool overwrite = false;
};

// Writes a trained model as an ONNX file, or one that came from Keras as a .keras file.
ExitCode Export(const ExportCommand& command);

}  // namespace podring
