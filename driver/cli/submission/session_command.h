#pragma once

#include <string_view>

#include "driver/cli/console/outcome.h"

namespace podring {

// Only the Python package runs it, so --help leaves it out.
inline constexpr std::string_view kSessionCommand = "session";

// The driver of a live session, whose socket is the standard input.
ExitCode RunSession();

}  // namespace podring
