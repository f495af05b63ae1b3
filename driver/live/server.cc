#include "driver/live/server.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <random>
#include <utility>

#include "common/os/steady_clock.h"
#include "driver/clusters/local_cluster.h"
#include "driver/clusters/s3_environment.h"
#include "driver/job/data_glance.h"
#include "driver/job/job_spec.h"
#include "driver/live/fit_call.h"
#include "driver/live/messages.h"
#include "driver/session/predict_to_file.h"
#include "driver/spark/submit.h"
#include "driver/watch/server.h"
#include "k8s/objects/objects.h"
#include "models/files/trained_model.h"
#include "storage/location.h"

namespace podring::live {
namespace {

// How long an executor that is lost between two calls may go unnoticed.
constexpr absl::Duration kTendingPeriod = absl::Milliseconds(200);

class ClientSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit ClientSink(Channel& channel) : channel_(channel) {}

 protected:
  void sink_it_(const spdlog::details::log_msg& entry) override {
    api::Event event;
    event.mutable_log()->set_warning(entry.level >= spdlog::level::warn);
    event.mutable_log()->set_text(entry.payload.data(), entry.payload.size());
    channel_.Send(event);
  }
  void flush_() override {}

 private:
  Channel& channel_;
};

void SendReply(Channel& channel, const absl::Status& status, api::Reply reply) {
  api::Event event;
  *event.mutable_reply() = std::move(reply);
  if (!status.ok()) {
    event.mutable_reply()->mutable_failure()->set_code(status.raw_code());
    event.mutable_reply()->mutable_failure()->set_message(status.message());
  }
  channel.Send(event);
}

absl::StatusOr<LaunchOptions> LaunchOf(const api::Open& open, api::Opened& opened) {
  spark::Options options;
  for (const auto& [key, value] : open.properties()) options.conf[key] = value;
  for (const api::Open::Argument& argument : open.arguments())
    options.flag_properties[argument.property()] = {argument.name(), argument.value()};
  ABSL_ASSIGN_OR_RETURN(spark::Submission submission, spark::ConfigureScript(std::move(options)));
  for (const std::string& warning : submission.warnings) spdlog::warn("{}", warning);
  opened.mutable_python_path()->Assign(submission.py_files.begin(), submission.py_files.end());
  ExportS3Settings(submission.launch);
  return submission.launch;
}

absl::StatusOr<Launcher> OpenLauncher(const api::Open& open, const ServeOptions& options,
                                      api::Opened& opened) {
  ABSL_ASSIGN_OR_RETURN(LaunchOptions launch,
                        open.inherits() ? options.inherit_launch() : LaunchOf(open, opened));
  launch.uses_s3 = !launch.s3_settings.empty();
  ABSL_ASSIGN_OR_RETURN(Launcher launcher, Launcher::Create(std::move(launch)));
  // They would otherwise take that of the driver's pod.
  if (launcher.on_kubernetes() && k8s::ImageOf(launcher.executor_template()).empty()) {
    return absl::InvalidArgumentError(
        "the executors need podring's image; give it as container_image or "
        "spark.kubernetes.container.image");
  }
  opened.set_on_kubernetes(launcher.on_kubernetes());
  opened.set_executors(launcher.options().context.num_executors);
  opened.set_cores(launcher.options().context.executor_cores);
  return launcher;
}

// Carries out the calls after Open.
class Server {
 public:
  Server(const api::Open& open, Launcher launcher, Channel& channel, Folders& folders)
      : idle_limit_(open.idle_seconds() > 0 ? absl::Seconds(open.idle_seconds())
                                            : absl::InfiniteDuration()),
        serves_page_(open.serves_page()),
        channel_(channel),
        folders_(folders),
        journal_(std::make_shared<watch::Journal>(launcher.options().context.name, "", "")),
        importer_(ExecutorProgram(launcher.options().context.executor_program)),
        session_(std::move(launcher)) {}

  void Run() {
    // They get ready while the client traces its model. The first call reports any fault.
    importer_.Start().IgnoreError();
    if (!session_.launcher().on_kubernetes()) session_.Start().IgnoreError();
    for (absl::Time last_call = SteadyNow();;) {
      const std::optional<Channel::Received> received = channel_.Next(kTendingPeriod);
      session_.Tend();
      if (!received) {
        if (SteadyNow() - last_call >= idle_limit_) GiveBackExecutors();
        continue;
      }
      const api::Request& request = received->request;
      if (request.kind_case() == api::Request::KIND_NOT_SET) return;
      // Its call has ended meanwhile.
      if (request.has_cancel() || request.has_peek() || request.has_decision()) continue;
      stop_ = received->stop;
      session_.CancelOn(stop_);
      api::Reply reply;
      const absl::Status status = Answer(request, reply);
      SendReply(channel_, status, std::move(reply));
      if (request.has_fit() || request.has_evaluate() || request.has_predict()) session_.Rest();
      last_call = SteadyNow();
    }
  }

 private:
  struct Graph {
    std::string name;
    proto::SavedModel model;  // Without weights.
  };

  void GiveBackExecutors() {
    importer_.End();
    if (!session_.has_executors()) return;
    session_.EndExecutors();
    spdlog::info("the executors were ended after {} without work; the next call starts new ones",
                 absl::FormatDuration(idle_limit_));
  }

  absl::Status Answer(const api::Request& request, api::Reply& reply) {
    if (request.has_import_trace()) {
      ABSL_ASSIGN_OR_RETURN(*reply.mutable_imported(), Import(request.import_trace()));
    } else if (request.has_upload()) {
      ABSL_ASSIGN_OR_RETURN(*reply.mutable_uri(), folders_.Upload(session_, request.upload().slot(),
                                                                  request.upload().folder()));
    } else if (request.has_describe()) {
      ABSL_ASSIGN_OR_RETURN(*reply.mutable_catalog(), Describe(request.describe()));
    } else if (request.has_read_schema()) {
      ABSL_ASSIGN_OR_RETURN(const proto::SavedModel saved, ReadSavedModel(request.read_schema()));
      *reply.mutable_schema() = saved.schema();
    } else if (request.has_count_steps()) {
      ABSL_ASSIGN_OR_RETURN(const FitCall call, MakeFitCall(request.count_steps()));
      ABSL_ASSIGN_OR_RETURN(const int64_t steps, call.CountSteps());
      reply.set_steps_per_epoch(steps);
    } else if (request.has_fit()) {
      ABSL_ASSIGN_OR_RETURN(const FitCall call, MakeFitCall(request.fit()));
      return call.Run(reply);
    } else if (request.has_evaluate()) {
      ABSL_ASSIGN_OR_RETURN(*reply.mutable_scores(), Evaluate(request.evaluate()));
    } else if (request.has_predict()) {
      return Predict(request.predict());
    } else {
      return absl::InternalError("the client sent a request out of order");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<api::Imported> Import(const api::Import& call) {
    for (const int64_t graph : call.forget()) graphs_.erase(graph);
    ContextOptions context = session_.launcher().options().context;
    context.stop = stop_;
    ABSL_ASSIGN_OR_RETURN(proto::SavedModel model,
                          ImportTrace(context, call.trace(), call.name(), importer_));
    model.clear_weights();
    api::Imported imported;
    imported.set_graph(++last_graph_);
    for (const proto::Variable& variable : model.graph().variables()) {
      if (!variable.unsaved() && !variable.data().empty()) imported.add_constants(variable.name());
    }
    graphs_[last_graph_] = {.name = call.name(), .model = std::move(model)};
    return imported;
  }

  absl::StatusOr<proto::Catalog> Describe(const api::Data& data) {
    ABSL_ASSIGN_OR_RETURN(
        const proto::DataSpec spec,
        MakeDataSpec("--data", data.uri(), ReadingOf(data), proto::DataSpec::UNUSED));
    const std::string key = CacheKey(spec, spec);
    if (const proto::Catalog* known = key.empty() ? nullptr : catalogs_.Find(key)) return *known;
    TableSurveyor surveyor = session_.Aids().surveyor;
    // Pods may not see what this machine does.
    if (session_.launcher().on_kubernetes()) surveyor.on_executors = nullptr;
    ABSL_ASSIGN_OR_RETURN(proto::Catalog catalog, CatalogOfData(spec, surveyor));
    if (!key.empty()) catalogs_.Put(key, catalog);
    return catalog;
  }

  // Pods get the settings for S3 only once they need them.
  absl::Status Admit(const api::Data& data, const std::string& checkpoints = "") {
    const std::array uris = {data.uri(), data.validation_data(), data.image_folder(), checkpoints};
    if (session_.launcher().options().uses_s3 ||
        std::ranges::none_of(uris,
                             [](const std::string& uri) { return storage::Location(uri).s3(); }))
      return absl::OkStatus();
    LaunchOptions launch = session_.launcher().options();
    launch.uses_s3 = true;
    ABSL_ASSIGN_OR_RETURN(Launcher launcher, Launcher::Create(std::move(launch)));
    if (launcher.executor_template() != session_.launcher().executor_template())
      session_.EndExecutors();
    session_.set_launcher(std::move(launcher));
    return absl::OkStatus();
  }

  absl::StatusOr<Graph> GraphOf(const api::Model& call) const {
    const auto found = graphs_.find(call.graph());
    if (found == graphs_.end()) return absl::InternalError("the session has no such model");
    ABSL_ASSIGN_OR_RETURN(proto::SavedModel model, ModelOf(call, found->second.model));
    return Graph{.name = found->second.name, .model = std::move(model)};
  }

  absl::StatusOr<FitCall> MakeFitCall(const api::Fit& call) {
    ABSL_RETURN_IF_ERROR(Admit(call.data(), call.training().checkpoint_dir()));
    ABSL_ASSIGN_OR_RETURN(Graph graph, GraphOf(call.model()));
    if (serves_page_ && page_ == nullptr) {
      // Other users of this machine can reach the port.
      std::random_device random;
      const std::string secret = absl::StrFormat("%08x%08x%08x", random(), random(), random());
      ABSL_ASSIGN_OR_RETURN(page_, watch::Server::Start({.secret = secret}, *journal_));
    }
    return FitCall{.call = call,
                   .name = std::move(graph.name),
                   .model = std::move(graph.model),
                   .session = session_,
                   .channel = channel_,
                   .folders = folders_,
                   .journal = journal_,
                   .page = page_ != nullptr ? page_->url() : ""};
  }

  absl::StatusOr<std::pair<ReadyModel, Task>> Prepare(const api::Apply& call,
                                                      Model::Purpose purpose) {
    const api::Data& data = call.data();
    ABSL_RETURN_IF_ERROR(Admit(data));
    ABSL_ASSIGN_OR_RETURN(const Graph graph, GraphOf(call.model()));
    SessionAids aids = session_.Aids();
    aids.imported = &graph.model;
    const ModelOptions options = {
        .model = graph.name, .loss = LossOf(data), .normalization = NormalizationOf(data)};
    const EvaluateOptions run = {
        .data = data.uri(), .reading = ReadingOf(data), .batch_size = call.batch_size()};
    ABSL_ASSIGN_OR_RETURN(ReadyModel model, LoadModel(session_.launcher(), options, run, aids));
    model.metrics = MetricsOf(call.metrics(), model.training.loss(), graph.model.graph());
    model.quiet = true;
    ABSL_ASSIGN_OR_RETURN(Task task, MakeInferenceTask(session_.launcher(), model, run, purpose));
    return std::pair(std::move(model), std::move(task));
  }

  absl::StatusOr<api::Scores> Evaluate(const api::Apply& call) {
    ABSL_ASSIGN_OR_RETURN(const auto prepared, Prepare(call, Model::Purpose::kScoring));
    ABSL_ASSIGN_OR_RETURN(const Evaluation scores,
                          session_.Run(RunEvaluation, prepared.first, prepared.second));
    return MessageOf(Validation{.samples = scores.samples,
                                .loss = scores.loss,
                                .accuracy = scores.accuracy,
                                .metrics = scores.metrics});
  }

  absl::Status Predict(const api::Apply& call) {
    ABSL_ASSIGN_OR_RETURN(const auto prepared, Prepare(call, Model::Purpose::kPrediction));
    const auto& [model, task] = prepared;
    const PredictionOutput output = {
        .uri = call.output(),
        .keep_columns = {call.keep_columns().begin(), call.keep_columns().end()},
        .probabilities = call.probabilities()};
    ABSL_RETURN_IF_ERROR(CheckPredictionOutput(model, task, output));
    return PredictToFile(session_, model, task, output, [](double /*share*/) {}).status();
  }

  const absl::Duration idle_limit_;
  const bool serves_page_;
  Channel& channel_;
  Folders& folders_;
  std::shared_ptr<watch::Journal> journal_;  // Of the latest fit.
  std::unique_ptr<watch::Server> page_;
  std::map<int64_t, Graph> graphs_;
  int64_t last_graph_ = 0;
  LruCache<proto::Catalog> catalogs_{8};
  std::stop_token stop_;  // Of the call in hand.
  WarmImporter importer_;
  Session session_;
};

void ServeOn(Channel& channel, const ServeOptions& options) {
  const api::Request first = channel.Next().value_or(Channel::Received()).request;
  if (!first.has_open()) return;
  Folders folders(first.open().folder());
  api::Reply reply;
  absl::StatusOr<Launcher> launcher = OpenLauncher(first.open(), options, *reply.mutable_opened());
  if (launcher.ok()) reply.mutable_opened()->set_shared_folder(folders.Shared(*launcher).string());
  const std::stop_callback on_signal(options.stop_on_signal(), [&] { channel.Close(); });
  SendReply(channel, launcher.status(), std::move(reply));
  if (!launcher.ok()) return;
  channel.ReadAhead();
  Server(first.open(), *std::move(launcher), channel, folders).Run();
}

}  // namespace

void Serve(const ServeOptions& options) {
  Channel channel(options.socket);
  const std::shared_ptr<spdlog::logger> before = spdlog::default_logger();
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>("session", std::make_shared<ClientSink>(channel)));
  ServeOn(channel, options);
  spdlog::set_default_logger(before);
}

}  // namespace podring::live
