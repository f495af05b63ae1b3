#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace podring {

// The threads that compute a step. Work is always cut into `parts`, which therefore shapes the
// result; `threads` only decides how many parts run at once.
//
// The thread that creates the Workers is one of them, and the only one that may call Run.
class Workers {
 public:
  struct Options {
    int parts = 1;
    int threads = 1;
    bool spin = false;      // Whether each thread has a core of its own to wait on.
    std::vector<int> cpus;  // To be shared out among the threads. If empty, they run anywhere.

    friend bool operator==(const Options&, const Options&) = default;
  };

  explicit Workers(Options options);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  int parts() const { return options_.parts; }

  // Changes the threads. The parts must stay, if a plan has been made for them.
  void Rearrange(Options options);

  // Calls work(part) for every part and waits for them all. Rethrows what a part throws.
  void Run(absl::FunctionRef<void(int)> work);

 private:
  void Start();
  void Stop();
  void Prepare(int thread) const;
  void Serve(int thread);
  void RunShare(int thread);
  void AwaitChange(const std::atomic<uint32_t>& word, uint32_t old) const;

  Options options_;
  const absl::FunctionRef<void(int)>* work_ = nullptr;  // Null tells the helpers to exit.
  std::vector<std::exception_ptr> errors_;              // By thread.
  alignas(64) std::atomic<uint32_t> round_ = 0;
  alignas(64) std::atomic<uint32_t> busy_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace podring
