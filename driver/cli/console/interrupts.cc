#include "driver/cli/console/interrupts.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace podring {
namespace {

// One event often arrives twice: from the terminal, and passed on by make, timeout or a script.
constexpr std::chrono::seconds kEchoTime(1);

std::atomic<int> received_signal = 0;

sigset_t Interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // nohup ignores it, but a signal that is blocked would arrive all the same.
  struct sigaction on_hangup{};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  return signals;
}

int NextSignal(const sigset_t& signals) {
  int number = 0;
  sigwait(&signals, &number);
  return number;
}

}  // namespace

// A handler could not request the stop, which takes locks. So one thread waits for the signals,
// and all others inherit a mask that blocks them.
std::stop_token StopOnInterrupt() {
  const sigset_t signals = Interrupts();
  sigset_t blocked = signals;
  // Ctrl-C also ends a `tee` that reads the log, and the job must outlive that to save its state.
  sigaddset(&blocked, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  std::stop_source source;
  std::thread([signals, source]() mutable {
    received_signal = NextSignal(signals);
    const auto echoes_end = std::chrono::steady_clock::now() + kEchoTime;
    source.request_stop();
    while (NextSignal(signals) == SIGHUP || std::chrono::steady_clock::now() < echoes_end) {
    }
    ExitIfInterrupted();
  }).detach();
  return source.get_token();
}

int ReceivedSignal() { return received_signal; }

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
