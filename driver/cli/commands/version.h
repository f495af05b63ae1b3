#pragma once

#include <string>

namespace podring {

// podring's version on the first line, and then those of its libraries and the instruction set.
std::string VersionText();

}  // namespace podring
