// podring's C++ API: train a model across executor processes, score it, use it and save it.
//
// Later versions only add to this header, so a program need only be built again. New fields go at
// the end of their struct, with a default that keeps the old behaviour: name the fields that you
// set. Each option means what the command line's flag for it means, and error messages use the
// flag's spelling.
//
// Faults in the options or the input are INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS or
// PERMISSION_DENIED. A requested stop is CANCELLED. Any other code means that the job failed.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

namespace podring {

struct ContextOptions {
  enum class Transport { kAuto, kGrpc };

  struct Kubernetes {
    std::string image;         // The executors'. Default: the pod template's.
    std::string name_space;    // Default: the kubeconfig's.
    std::string pod_template;  // A file, or JSON itself, for volumes and all else about the pods.
    std::string driver_host;   // Default: this machine's address on the way to the API server.
  };

  std::string name = "podring";
  std::string master = "local";  // Or "k8s", or "k8s://https://HOST:PORT".
  int num_executors = 2;
  int executor_cores = 1;
  std::optional<int64_t> executor_memory_bytes;  // Default: its share, or 1 GiB for a pod.
  Transport transport = Transport::kAuto;        // Shared memory if all executors are on one host.
  // Default: podring-executor, beside the running program or else installed with the library.
  std::string executor_program;
  std::chrono::milliseconds startup_timeout = std::chrono::minutes(2);
  // A stop request, from any thread, cancels the running call and all later ones.
  std::stop_token stop;
  Kubernetes kubernetes;
  int min_executors = 1;             // With fewer, training waits for replacements.
  std::optional<int> max_executors;  // For `podring scale`. Default: the replicas.
  // An executor that has been silent for this long is replaced.
  std::chrono::milliseconds executor_timeout = std::chrono::seconds(10);
};

class GraphBuilder;

// Defines a model in C++. Each layer is the torch.nn module of the same name, and `name` is its
// path in the state_dict. Sizes follow from the input's, and Fit reports a layer that does not fit.
class Network {
 public:
  // A layer's output.
  class Value {
    friend class Network;
    explicit Value(int id) : id_(id) {}
    int id_;
  };

  struct Window {
    int size = 1;
    int stride = 1;
    int padding = 0;
  };

  // Adds the layers, and returns the last one's value. `outputs` is the size that the loss needs it
  // to have, such as the number of classes. It may be called more than once.
  using Definition = std::function<Value(Network& network, Value input, int outputs)>;

  Value Conv(const std::string& name, Value x, int channels, Window window, bool bias = true);
  Value Linear(const std::string& name, Value x, int features, bool bias = true);  // Flattens x.
  Value BatchNorm(const std::string& name, Value x);
  Value Relu(Value x);
  Value MaxPool(Value x, Window window);
  Value GlobalAveragePool(Value x);
  Value Add(Value x, Value y);
  Value Dropout(Value x, double probability);

 private:
  friend struct NetworkBuilder;

  explicit Network(GraphBuilder& builder) : builder_(builder) {}
  int Define(const Definition& definition, int outputs);

  GraphBuilder& builder_;
};

// docs/metrics.md defines them.
enum class Metric {
  kAccuracy,
  kLoss,
  kAuc,
  kLogLoss,
  kPrecision,
  kRecall,
  kF1,
  kMae,
  kMse,
  kRmse,
  kIou,
  kTop5,
  kKlDivergence,
  kPoisson,
};

// By name, such as "auc". One that the labels leave undefined is NaN.
using MetricValues = std::map<std::string, double>;

// Scores on the validation split. There are none if `samples` is 0.
struct Validation {
  int64_t samples = 0;
  double loss = 0;
  double accuracy = 0;  // From 0 to 1, or NaN if the targets are not classes.
  MetricValues metrics;
};

// Where training stands.
struct Progress {
  int64_t step = 0;  // Steps done.
  int64_t total_steps = 0;
  int epoch = 0;  // From 1.
  int total_epochs = 0;
  bool epoch_ended = false;
  int64_t samples = 0;         // Trained on so far.
  double seconds = 0;          // Since the start of the first step.
  double recent_loss = 0;      // The mean over the samples since the previous report.
  double epoch_loss = 0;       // The mean over this epoch's samples so far.
  Validation validation;       // At the end of an epoch.
  double recent_accuracy = 0;  // Like recent_loss. NaN unless the loss is cross-entropy or NLL.
  double epoch_accuracy = 0;   // Likewise, over this epoch's samples so far.
  double learning_rate = 0;    // In the last step, of the first parameter group.
};

// How to read a dataset, where its files do not say.
struct DataOptions {
  enum class ClassOrder { kNumber, kText };

  std::string test_data;        // Or "none". Default: the one in the dataset or beside it.
  double validation_split = 0;  // The fraction of the training split to hold out.
  std::string label_column;     // A name, "first", "last", or a position from 1.
  std::string shape;            // Of a sample, such as "3x32x32".
  std::string validation_data;
  std::optional<ClassOrder> class_order;  // Of numbered folders. Default: the model's, or kNumber.
  // The columns of each parameter of `forward` that is not to take the column of its name.
  std::vector<std::pair<std::string, std::vector<std::string>>> inputs;
  std::vector<std::string> ignore_columns;
  std::vector<std::string> categorical;  // Columns of a table whose numbers are only names.
  std::string schema;                    // A YAML file, as `data inspect` writes it.
  bool validation_last = false;          // Holds out the last samples, as series always do.
  // For a table of series. A model remembers them.
  std::string time_column;
  std::string series_column;
  std::optional<int> window;
  std::optional<int> horizon;
  // For images. A model remembers the first two.
  std::string resize;        // The shorter side, such as "256", or a size, such as "224x320".
  std::string center_crop;   // A side, or a size.
  std::string image_folder;  // Of the files that a table names. Default: the table's own.
};

// For a model.py.
struct TracingOptions {
  std::vector<std::string> py_files;
  std::map<std::string, std::string> config;  // A value is read as JSON, or else as text.
};

// What is left unset is the model's own, or else cross-entropy's default.
struct LossOptions {
  enum class Kind { kCrossEntropy, kNll, kMse, kBce, kBceWithLogits, kModel };
  enum class Target { kClass, kNumbers, kInput };

  std::optional<Kind> kind;
  std::optional<Target> target;
  std::optional<double> label_smoothing;
  std::vector<double> class_weights;
  std::optional<int> ignore_index;  // In a mask. Default: 255, unless that is a class.
};

struct NormalizationOptions {
  enum class Kind { kAuto, kNone, kGiven, kStandard };

  Kind kind = Kind::kAuto;
  std::vector<double> mean;  // For kGiven: one for all channels, or one for each. So is std.
  std::vector<double> std;
};

struct ParameterGroup {
  std::vector<std::string> parameters;  // Names, or patterns with * and ?.
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
};

struct ScheduleOptions {
  enum class Kind { kConstant, kStep, kCosine, kOneCycle, kPlateau };

  std::optional<Kind> kind;  // Default: the model's scheduler, or else constant.
  std::optional<int> step_epochs;
  std::optional<double> gamma;
  double warmup_epochs = 0;
  std::optional<int> plateau_patience;  // Default: 10.
  std::optional<double> min_lr;
};

struct AugmentationOptions {
  int crop = 0;  // The padding.
  bool flip = false;
  double erase = 0;                     // The probability.
  int random_resized_crop = 0;          // The side.
  std::optional<double> min_crop_area;  // Default: 0.08.
  // Brightness, contrast, saturation and hue, or one number for the first three.
  std::vector<double> color_jitter;
};

// What the scores on the validation split decide.
struct SelectionOptions {
  using Monitor = Metric;

  bool keep_best = false;
  std::optional<int> patience;
  std::optional<Monitor> monitor;  // Default: accuracy, if the targets are classes.
};

// With a `dir`, Fit goes on from the newest checkpoint there, and saves one before it is cancelled.
struct CheckpointOptions {
  std::string dir;
  std::optional<int64_t> every_steps;
  std::optional<std::chrono::milliseconds> every;  // Default, without every_steps: a minute.
  std::optional<int> keep;                         // Default: 3.
};

struct FitOptions {
  enum class Optimizer { kSgd, kAdam, kAdamW, kRmsProp, kAuto, kAdagrad, kSparseAdam };
  enum class Engine { kAuto, kTorch };
  enum class Precision { kFloat32, kBf16 };

  std::string data;  // A path, or an s3:// or nfs:// URI, as are all files and folders here.
  DataOptions reading;
  // A model of the zoo, an output folder, or a model's file. Default: lenet, tabular for a
  // table, or tcn for series.
  std::string model;
  // A safetensors file, or a state dict from torch.save. Default: the model's, or drawn from the
  // seed.
  std::string init_weights;
  std::optional<int> epochs;  // Default: 1, or for tabular by the table's size.
  std::optional<int64_t> max_steps;
  std::optional<int> batch_size;  // Over all replicas. Default: 32, or tabular's own.
  bool shuffle = true;
  bool drop_last = false;        // Leaves out an epoch's last batch if it is short.
  std::optional<uint64_t> seed;  // Default: that of `continue_from`, or else 0.
  // The weights depend on this, and not on the number of executors. Default: the checkpoint's, or
  // else max_executors, or else num_executors.
  std::optional<int> replicas;
  // The model's own, or else SGD. Its settings come before the defaults here, too.
  Optimizer optimizer = Optimizer::kAuto;
  std::optional<double> learning_rate;  // Default: 0.001 for Adam and AdamW, otherwise 0.01.
  std::optional<double> momentum;       // Default: 0.9 for SGD, 0 for RMSprop.
  std::optional<double> weight_decay;   // Default: 0.01 for AdamW, otherwise 0.
  Engine engine = Engine::kAuto;
  // Runs on the thread that called Fit: after the first step, after the last step of each epoch
  // and of the job, and about ten times a second in between. Training does not wait for it.
  std::function<void(const Progress&)> on_progress;
  Network::Definition network;  // If set, this is the model, and `model` is only its name.
  TracingOptions tracing;
  LossOptions loss;
  std::optional<bool> nesterov;
  std::optional<std::array<double, 2>> betas;
  std::optional<double> alpha;
  std::optional<double> eps;
  std::vector<ParameterGroup> parameter_groups;
  ScheduleOptions schedule;
  std::optional<double> clip_norm;
  std::optional<NormalizationOptions> normalization;  // Default: the model's, or else kAuto.
  AugmentationOptions augmentation;
  SelectionOptions selection;
  CheckpointOptions checkpoints;
  // Of the factors in large products. Sums, weights and the optimizer stay in float32.
  Precision precision = Precision::kFloat32;
  Precision wire_precision = Precision::kFloat32;  // Of the gradients that executors exchange.
  // Options by their flags' names, as in {"clip-norm", "1"}: any that proto/job.proto gives a help
  // text. They outrank the fields above.
  std::map<std::string, std::string> settings;
  std::vector<Metric> metrics;  // For validation and Evaluate. Default: the usual ones.
  bool new_head = false;        // The last layer starts afresh, and not from `init_weights`.
  // Modules or parameters to keep as they are, with their batch norms: names, or patterns with *
  // and ?. One that starts with ! is an exception, so {"*", "!fc"} trains only fc.
  std::vector<std::string> freeze;
  // An output folder, whose weights, optimizer, schema and count of steps training goes on from.
  std::string continue_from;
};

struct FitSummary {
  int64_t steps = 0;
  int64_t samples = 0;    // Trained on, over all epochs.
  double loss = 0;        // The mean over the last epoch's samples.
  double seconds = 0;     // From the start of the first step to the end of the last.
  int threads = 0;        // In an executor: executor_cores, or fewer if it was given fewer CPUs.
  int kept_epoch = 0;     // The one that the weights are from: the last, unless the best is kept.
  Validation validation;  // Of those weights.
  bool stopped_early = false;  // For want of patience.
  int recoveries = 0;          // How often training went on after it lost an executor or a link.
  int64_t resumed_step = 0;    // That of the checkpoint that it began from.
};

// A model to use without training it. Each field means what it does in FitOptions.
struct ModelOptions {
  std::string model;
  std::string weights;  // As init_weights. A model of the zoo and a network need them.
  std::string shape;    // Of a sample, if the model's file does not hold it.
  uint64_t seed = 0;
  Network::Definition network;
  TracingOptions tracing;
  LossOptions loss;
  std::optional<NormalizationOptions> normalization;
};

// The result of Fit or Load. It is immutable, cheap to copy, and may outlive its context.
class TrainedModel {
 public:
  const FitSummary& summary() const;  // All zero after Load.

 private:
  friend class Context;
  struct Impl;

  explicit TrainedModel(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl_;
};

// Names a dataset's test split, or its only split.
struct EvaluateOptions {
  std::string data;     // Default: the test split of the dataset that Fit read, if it has one.
  DataOptions reading;  // Of `data`.
  // The default of each is what Fit used. After Load it is 128, num_executors and kAuto, but
  // a saved model of large samples keeps the batch size and replicas of its training.
  std::optional<int> batch_size;
  std::optional<int> replicas;
  std::optional<FitOptions::Engine> engine;
  std::vector<Metric> metrics;  // Default: those of Fit, or the usual ones.
};

// If there is no test split, `samples` is 0 and the means are NaN.
struct Evaluation {
  // A figure with nothing to divide by is 0.
  struct Class {
    std::string name;  // Or else its number.
    int64_t samples = 0;
    double precision = 0;
    double recall = 0;
    double f1 = 0;
    double iou = 0;
  };
  struct Column {
    std::string name;
    MetricValues metrics;  // Its mae, mse and rmse.
  };
  // Of calling the samples positive whose probability is at least the threshold.
  struct OperatingPoint {
    double threshold = 0;
    double false_positive_rate = 0;
    double true_positive_rate = 0;
    double precision = 0;
  };
  // The samples whose probabilities lie in one tenth of the range.
  struct CalibrationBin {
    double probability = 0;  // Their mean.
    double positives = 0;    // Their share.
    int64_t samples = 0;
  };
  // Of one label column, from one window.
  struct Forecast {
    std::string column;
    std::string series;
    bool dates = false;         // Whether times are seconds from 1970.
    std::vector<double> times;  // Of the window and then the horizon, like the next.
    std::vector<float> truth;
    std::vector<float> forecast;  // Of the horizon.
  };

  int64_t samples = 0;
  double loss = 0;
  double accuracy = 0;  // From 0 to 1, or NaN if the targets are not classes.
  double seconds = 0;   // With the reading of the data.
  std::vector<Class> classes;
  // The samples of each pair of a label and a predicted class that occurs.
  std::map<std::pair<int, int>, int64_t> confusion;
  MetricValues metrics;
  std::vector<Column> columns;  // If the targets are numbers.
  // If there are two classes.
  std::vector<OperatingPoint> roc;
  std::vector<CalibrationBin> calibration;
  std::vector<Forecast> forecasts;  // A few, from the test split of the series that Fit read.
  // Whether `classes` and `confusion` count the pixels of masks, or the tokens of sequences.
  bool counts_positions = false;
};

// The model's raw output for each sample, in the data's order.
struct Predictions {
  int64_t samples = 0;
  std::vector<int64_t> dims;  // Of one sample's.
  std::vector<float> values;  // Row-major.
  // The name and dims of each output. With several, a sample's values are theirs in turn, and flat.
  std::vector<std::pair<std::string, std::vector<int64_t>>> outputs;
};

struct SaveOptions {
  std::string output;  // A folder. It is created if need be.
  bool overwrite = false;
  std::optional<Evaluation> evaluation;  // The test figures, as Evaluate returned them.
};

// Owns a group of executors. They start with the first call that needs them, keep the datasets that
// they have read until the files change, and end with the context. One that is lost is replaced,
// and a call that fails leaves the context usable. A model's file is traced or imported again only
// if it, or a file that it opened, has changed. Use a context from one thread at a time.
class Context {
 public:
  static absl::StatusOr<Context> Create(ContextOptions options = {});

  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  // ABORTED names the step at which training diverged.
  absl::StatusOr<TrainedModel> Fit(const FitOptions& options);

  // Reads a model, and starts no executor.
  absl::StatusOr<TrainedModel> Load(const ModelOptions& options);

  absl::StatusOr<Evaluation> Evaluate(const TrainedModel& model,
                                      const EvaluateOptions& options = {});

  absl::StatusOr<Predictions> Predict(const TrainedModel& model,
                                      const EvaluateOptions& options = {});

  // Call this before Fit, to lose no training to a bad output. It refuses a folder that cannot be
  // written, and without `overwrite` one that is not empty. It leaves nothing behind.
  absl::Status CheckOutput(const SaveOptions& options);

  // Writes what Fit gave as model.safetensors, optimizer.safetensors, model.podring, metrics.jsonl,
  // summary.json, report.html and events.out.tfevents.podring. Files of these names are replaced
  // only with `overwrite`, and only once all are written. An earlier job's trace.json is then
  // removed. Other files are left alone.
  absl::Status Save(const TrainedModel& model, const SaveOptions& options);

 private:
  class Impl;

  explicit Context(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace podring
