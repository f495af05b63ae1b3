#pragma once

#include <stop_token>

namespace podring {

// Turns the first SIGINT, SIGTERM or SIGHUP into a stop request. A later SIGINT or SIGTERM ends the
// process at once. Call it once, before any thread starts.
std::stop_token StopOnInterrupt();

// The signal that requested the stop, or 0.
int ReceivedSignal();

// If a signal has come, ends the process by it, so that a calling shell stops its script too.
void ExitIfInterrupted();

}  // namespace podring
