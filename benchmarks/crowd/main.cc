// What it costs one driver to hold many executors. This process only watches the driver's and the
// executors', from outside. Usage: crowd_benchmark [ROUNDS]

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "benchmarks/crowd/crowd.h"
#include "common/os/steady_clock.h"
#include "driver/bench/results.h"

namespace podring::crowd {
namespace {

constexpr std::array kSizes = {10, 100, 1000};
// A whole number of the periods in which connections are pinged.
constexpr absl::Duration kTrainingTime = absl::Seconds(5);
constexpr absl::Duration kTimeLimit = absl::Minutes(1);

struct Figure {
  std::string name;
  double value = 0;
};
using Figures = std::vector<Figure>;

// A process that runs `work`, and lives no longer than this object.
class Child {
 public:
  explicit Child(const std::function<void()>& work) : pid_(fork()) {
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    work();
    std::_Exit(EXIT_FAILURE);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  bool Runs() const {
    siginfo_t info{};
    return pid_ > 0 && waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid == 0;
  }

  absl::Duration CpuTime() const {
    clockid_t clock = 0;
    timespec time{};
    if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &time);
    return absl::DurationFromTimespec(time);
  }

  // The number after `key` in /proc/PID/status.
  double Gauge(const std::string& key) const {
    std::ifstream status(absl::StrFormat("/proc/%d/status", pid_));
    for (std::string word; status >> word && word != key;) continue;
    double value = 0;
    status >> value;
    return value;
  }

 private:
  pid_t pid_;
};

absl::StatusOr<Figures> Measure(int executors) {
  std::array<int, 2> ends{};
  void* shared =
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot connect the processes");
  }
  const absl::Cleanup release = [&] {
    munmap(shared, sizeof(Tally));
    for (const int end : ends) close(end);
  };
  Tally& tally = *new (shared) Tally;

  absl::Time start = SteadyNow();
  const Child crowd([&] { RunExecutors(executors, ends[1], tally); });
  const Child driver([&] {
    absl::FPrintF(stderr, "the driver failed: %s\n", RunDriver(executors, ends[0]).message());
  });
  // Returns the milliseconds since `start`.
  const auto await = [&](const std::atomic<int>& count, int goal) -> absl::StatusOr<double> {
    for (; count < goal; absl::SleepFor(absl::Microseconds(500))) {
      if (!driver.Runs() || !crowd.Runs()) return absl::InternalError("a process has ended");
      if (SteadyNow() - start > kTimeLimit) return absl::DeadlineExceededError("time ran out");
    }
    return absl::ToDoubleMilliseconds(SteadyNow() - start);
  };

  ABSL_ASSIGN_OR_RETURN(const double training, await(tally.first_steps, executors));
  const absl::Duration cpu_at_first_step = driver.CpuTime();
  absl::SleepFor(kTrainingTime);
  const absl::Duration cpu_at_loss = driver.CpuTime();
  const double resident = driver.Gauge("VmRSS:");
  const double threads = driver.Gauge("Threads:");

  start = SteadyNow();
  const Wish loss = {.kind = Wish::Kind::kKill, .executor = executors / 2};
  send(ends[0], &loss, sizeof(loss), 0);
  const int both_rings = executors + (executors - 1);
  ABSL_ASSIGN_OR_RETURN(const double regrouped, await(tally.joins, both_rings));
  const absl::Duration cpu_at_new_ring = driver.CpuTime();
  ABSL_ASSIGN_OR_RETURN(const double stepped, await(tally.first_steps, both_rings));
  if (tally.joins != both_rings) return absl::InternalError("there were more than two rings");

  constexpr double kMegabytes = 1024 / 1e6;
  return Figures{
      {"start to the first step, ms", training},
      {"the driver's CPU in that, ms", absl::ToDoubleMilliseconds(cpu_at_first_step)},
      {"its CPU while they train, % of a core",
       100 * absl::FDivDuration(cpu_at_loss - cpu_at_first_step, kTrainingTime)},
      {"its threads", threads},
      {"its memory, MB", resident * kMegabytes},
      {"its peak memory, MB", driver.Gauge("VmHWM:") * kMegabytes},
      {"a loss to the new ring, ms", regrouped},
      {"the driver's CPU in that, ms", absl::ToDoubleMilliseconds(cpu_at_new_ring - cpu_at_loss)},
      {"a loss to the next step, ms", stepped}};
}

std::string Cell(const bench::Spread& spread) {
  const int digits = spread.median < 10 ? 1 : 0;
  return absl::StrFormat("%.*f (%.*f to %.*f)", digits, spread.median, digits, spread.min, digits,
                         spread.max);
}

absl::Status Run(int rounds) {
  std::map<int, std::vector<Figures>> results;  // By size.
  for (int round = 0; round < rounds; ++round) {
    for (const int size : kSizes) {
      ABSL_ASSIGN_OR_RETURN(results[size].emplace_back(), Measure(size));
    }
  }
  absl::PrintF("| executors |");
  for (const int size : kSizes) absl::PrintF(" %d |", size);
  absl::PrintF("\n|---|");
  for (size_t column = 0; column < kSizes.size(); ++column) absl::PrintF("---:|");
  const Figures& first = results.begin()->second.front();
  for (size_t row = 0; row < first.size(); ++row) {
    absl::PrintF("\n| %s |", first[row].name);
    for (const int size : kSizes) {
      std::vector<double> values;
      for (const Figures& figures : results[size]) values.push_back(figures[row].value);
      absl::PrintF(" %s |", Cell(bench::Spread::Of(values)));
    }
  }
  absl::PrintF("\n");
  return absl::OkStatus();
}

}  // namespace
}  // namespace podring::crowd

int main(int argc, char** argv) {
  int rounds = 3;
  if (argc > 2 || (argc == 2 && (!absl::SimpleAtoi(argv[1], &rounds) || rounds < 1))) {
    absl::FPrintF(stderr, "usage: crowd_benchmark [ROUNDS], with at least one round\n");
    return 2;
  }
  const absl::Status status = podring::crowd::Run(rounds);
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
