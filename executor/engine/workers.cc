#include "executor/engine/workers.h"

#include <omp.h>

#include <cstdlib>
#include <utility>

#include "executor/host/scheduling.h"
#include "executor/host/spin.h"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace podring {
namespace {

// LLVM's OpenMP would move each thread that first calls oneDNN or LibTorch to the CPUs of the one
// that started it up, and so all workers to one core. It reads this once, so it is set before main.
[[maybe_unused]] const int kLeaveThreadsInPlace = setenv("KMP_AFFINITY", "disabled", 1);

}  // namespace

Workers::Workers(Options options) : options_(std::move(options)) { Start(); }

Workers::~Workers() { Stop(); }

void Workers::Rearrange(Options options) {
  if (options == options_) return;
  Stop();
  options_ = std::move(options);
  Start();
}

void Workers::Start() {
  errors_.resize(options_.threads);
  round_ = 0;
  Prepare(0);
  for (int thread = 1; thread < options_.threads; ++thread) {
    helpers_.emplace_back([this, thread] { Serve(thread); });
  }
}

void Workers::Stop() {
  work_ = nullptr;
  ++round_;
  round_.notify_all();
  helpers_.clear();
}

void Workers::Run(absl::FunctionRef<void(int)> work) {
  work_ = &work;
  if (!helpers_.empty()) {
    busy_ = helpers_.size();
    ++round_;
    round_.notify_all();
  }
  RunShare(0);
  while (const uint32_t busy = busy_) AwaitChange(busy_, busy);
  std::exception_ptr thrown;
  for (std::exception_ptr& error : errors_) {
    if (error) thrown = std::exchange(error, nullptr);
  }
  if (thrown) std::rethrow_exception(thrown);
}

void Workers::Prepare(int thread) const {
  ConfineThread(ShareOfCpus(options_.cpus, thread, options_.threads));
  // oneDNN and LibTorch would otherwise split their sums by the machine's core count.
  omp_set_num_threads(1);
#ifdef __x86_64__
  // The momentum of a dead unit decays into denormals, each of which costs a microcode assist.
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#endif
}

void Workers::Serve(int thread) {
  Prepare(thread);
  for (uint32_t round = 0;; ++round) {
    AwaitChange(round_, round);
    if (work_ == nullptr) return;
    RunShare(thread);
    if (--busy_ == 0) busy_.notify_one();
  }
}

void Workers::RunShare(int thread) {
  try {
    for (int part = thread; part < options_.parts; part += options_.threads) (*work_)(part);
  } catch (...) {
    errors_[thread] = std::current_exception();
  }
}

void Workers::AwaitChange(const std::atomic<uint32_t>& word, uint32_t old) const {
  if (options_.spin && SpinUntil([&] { return word != old; })) return;
  word.wait(old);
}

}  // namespace podring
