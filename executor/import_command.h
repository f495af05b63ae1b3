// `podring-executor import`, which the driver runs so that it need not link LibTorch.
#pragma once

#include <string>

namespace podring {

// Turns a model file into a .podring file and the weights beside it, as in an output folder.
// Returns the exit code. A fault is one line on standard error, written to follow "FILE: ".
int RunImport(const std::string& file, const std::string& catalog_file, const std::string& output);

}  // namespace podring
