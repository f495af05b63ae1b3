#include "driver/cli/interrupts.h"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace podring {
namespace {

std::atomic<int> received_signal = 0;

sigset_t Interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

// A handler could not request the stop, which takes locks. So one thread waits for the signals,
// and all others inherit a mask that blocks them.
std::stop_token StopOnInterrupt() {
  const sigset_t signals = Interrupts();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::stop_source source;
  std::thread([signals, source]() mutable {
    int number = 0;
    sigwait(&signals, &number);
    received_signal = number;
    source.request_stop();
    sigwait(&signals, &number);
    ExitIfInterrupted();
  }).detach();
  return source.get_token();
}

void ExitIfInterrupted() {
  const int number = received_signal;
  if (number == 0) return;
  const sigset_t signals = Interrupts();
  std::signal(number, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(number);
  std::_Exit(128 + number);  // A container's first process is immune to its own signals.
}

}  // namespace podring
