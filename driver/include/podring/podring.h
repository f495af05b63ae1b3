// podring's C++ API: train a model across executor processes, score it and save it.
//
// Later versions only add to this header. New fields go at the end of their struct, with a default
// that keeps the old behaviour, so name the fields that you set. Each option means what the
// `podring train` flag of the same name means, and error messages use the flag's spelling.
//
// Faults in the options or the input are INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS or
// PERMISSION_DENIED. A requested stop is CANCELLED. Any other code means that the job failed.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

namespace podring {

struct ContextOptions {
  enum class Transport { kAuto, kGrpc };

  struct Kubernetes {
    std::string image;
    std::string name_space;    // Default: the kubeconfig's.
    std::string pod_template;  // A file, or JSON itself, for volumes and all else about the pods.
    std::string driver_host;   // Default: this machine's address on the way to the API server.
  };

  std::string name = "podring";
  std::string master = "local";  // Or "k8s", or "k8s://https://HOST:PORT".
  int num_executors = 2;
  int executor_cores = 1;
  std::optional<int64_t> executor_memory_bytes;  // Default: no limit, or 1 GiB for a pod.
  Transport transport = Transport::kAuto;        // Shared memory if all executors are on one host.
  std::string executor_program;  // Default: podring-executor, beside the running program.
  std::chrono::milliseconds startup_timeout = std::chrono::minutes(2);
  // A stop request, from any thread, cancels the running Fit or Evaluate and all later ones.
  std::stop_token stop;
  Kubernetes kubernetes;
};

// Where training stands.
struct Progress {
  int64_t step = 0;  // Steps done.
  int64_t total_steps = 0;
  int epoch = 0;  // From 1.
  int total_epochs = 0;
  bool epoch_ended = false;
  int64_t samples = 0;     // Trained on so far.
  double seconds = 0;      // Since the start of the first step.
  double recent_loss = 0;  // The mean over the samples since the previous report.
  double epoch_loss = 0;   // The mean over this epoch's samples so far.
};

// How to read a dataset, where its files do not say.
struct DataOptions {
  std::string test_data;        // Or "none". Default: the one in the dataset or beside it.
  double validation_split = 0;  // The fraction to hold out as the test split instead.
  std::string label_column;     // A name, "first", "last", or a position from 1.
  std::string shape;            // Of a sample, such as "3x32x32".
};

struct FitOptions {
  enum class Optimizer { kSgd, kAdam, kAdamW };
  enum class Engine { kAuto, kTorch };

  std::string data;  // A path, or an s3:// or nfs:// URI, as are all files and folders here.
  DataOptions reading;
  std::string model = "lenet";
  std::string init_weights;  // A safetensors file. Default: random weights, drawn from the seed.
  int epochs = 1;
  std::optional<int64_t> max_steps;
  int batch_size = 32;  // Over all replicas.
  bool shuffle = true;
  uint64_t seed = 0;
  // The weights depend on this, and not on the number of executors. Default: num_executors.
  std::optional<int> replicas;
  Optimizer optimizer = Optimizer::kSgd;
  std::optional<double> learning_rate;  // Default: 0.01 for SGD, otherwise 0.001.
  std::optional<double> momentum;       // SGD only. Default: 0.9.
  std::optional<double> weight_decay;   // Default: 0.01 for AdamW, otherwise 0.
  Engine engine = Engine::kAuto;
  // Runs on the thread that called Fit: after the first step, after the last step of each epoch
  // and of the job, and about ten times a second in between. Training does not wait for it.
  std::function<void(const Progress&)> on_progress;
};

struct FitSummary {
  int64_t steps = 0;
  int64_t samples = 0;  // Trained on, over all epochs.
  double loss = 0;      // The mean over the last epoch's samples.
  double seconds = 0;   // From the start of the first step to the end of the last.
  int threads = 0;      // In an executor: executor_cores, or fewer if it was given fewer CPUs.
};

// The result of Fit. It is immutable, cheap to copy, and may outlive its context.
class TrainedModel {
 public:
  const FitSummary& summary() const;

 private:
  friend class Context;
  struct Impl;

  explicit TrainedModel(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl_;
};

struct EvaluateOptions {
  std::string data;     // Default: the dataset that the model was trained on, read as it was then.
  DataOptions reading;  // Of `data`.
};

// Scores on a dataset's test split. If it has none, `samples` is 0 and the means are NaN.
struct Evaluation {
  int64_t samples = 0;
  double loss = 0;
  double accuracy = 0;  // From 0 to 1.
  double seconds = 0;
};

struct SaveOptions {
  std::string output;  // A folder. It is created if need be.
  bool overwrite = false;
  std::optional<Evaluation> evaluation;  // The test figures for summary.json.
};

// Owns a group of executors. They start with the first call that needs them, keep the dataset that
// they read last, and end with the context. A call that fails on them ends them too, and the next
// call starts new ones. Use a context from one thread at a time.
class Context {
 public:
  static absl::StatusOr<Context> Create(ContextOptions options = {});

  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  // ABORTED names the step at which training diverged.
  absl::StatusOr<TrainedModel> Fit(const FitOptions& options);

  absl::StatusOr<Evaluation> Evaluate(const TrainedModel& model,
                                      const EvaluateOptions& options = {});

  // Call this before Fit, to lose no training to a bad output. It refuses a folder that cannot be
  // written, and without `overwrite` one that is not empty. It leaves nothing behind.
  absl::Status CheckOutput(const SaveOptions& options);

  // Writes model.safetensors, metrics.jsonl and summary.json. Files of these names are replaced
  // only with `overwrite`, and only once all three are written. Other files are left alone.
  absl::Status Save(const TrainedModel& model, const SaveOptions& options);

 private:
  friend class Launcher;
  class Impl;

  explicit Context(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace podring
