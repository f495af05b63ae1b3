#pragma once

#include <stop_token>

namespace podring {

// Turns the first SIGINT or SIGTERM into a stop request. A second one ends the process at once.
// Call it once, before any thread starts.
std::stop_token StopOnInterrupt();

// If a signal has come, ends the process by it, so that a calling shell stops its script too.
void ExitIfInterrupted();

}  // namespace podring
