// `podring-executor import`, which the driver runs so that it need not link LibTorch.
#pragma once

#include <string>
#include <vector>

namespace podring {

// Turns a model file into a .podring file and the weights beside it, as in an output folder.
// Returns the exit code. A fault is one line on standard error, written to follow "FILE: ".
int RunImport(std::vector<std::string> arguments);

// `podring-executor import-server` loads LibTorch once, and forks for each import, so that a crash
// costs only that one. Its standard output is a socket of packets. A request holds the path of a
// log and then the arguments, with NULs between them. The answer is the child's wait status.
int ServeImports();

}  // namespace podring
