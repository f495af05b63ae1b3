#include "driver/session/reports.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>

#include <nlohmann/json.hpp>
#include <span>
#include <string_view>
#include <utility>

#include "common/isa_name.h"
#include "common/step_times.h"
#include "driver/watch/page.h"
#include "driver/watch/tensorboard.h"
#include "driver/watch/trace.h"
#include "models/files/checkpoint.h"
#include "models/files/checkpoint_folder.h"
#include "models/files/saved_model.h"

namespace podring {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr size_t kMostConfusionClasses = 2048;

absl::StatusOr<OrderedJson> MessageJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string text;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(message, &text, options));
  return OrderedJson::parse(text);
}

// JSON has null for NaN.
OrderedJson ValidationJson(const Validation& scores) {
  const bool any = scores.samples > 0;
  return {{"validation_samples", scores.samples},
          {"validation_loss", any ? OrderedJson(scores.loss) : OrderedJson()},
          {"validation_accuracy", any ? OrderedJson(scores.accuracy) : OrderedJson()},
          {"validation_metrics", scores.metrics}};
}

OrderedJson StepJson(const proto::StepTimes& times) {
  if (times.steps() == 0) return nullptr;
  OrderedJson parts;
  for (const auto& [name, seconds] : PartsOf(times)) parts[name] = seconds / times.steps();
  return parts;
}

OrderedJson ClassesJson(const Evaluation& evaluation) {
  OrderedJson classes = OrderedJson::array();
  for (const Evaluation::Class& one : evaluation.classes) {
    classes.push_back({{"name", one.name},
                       {"samples", one.samples},
                       {"precision", one.precision},
                       {"recall", one.recall},
                       {"f1", one.f1},
                       {"iou", one.iou}});
  }
  return classes;
}

// A line of type "step" for each report, and one of type "epoch" for each finished epoch.
std::string MetricsJsonl(std::span<const Progress> history) {
  std::string lines;
  for (const Progress& progress : history) {
    const auto append = [&](std::string_view type, double loss) {
      OrderedJson line = {{"type", type},
                          {"step", progress.step},
                          {"epoch", progress.epoch},
                          {"train_samples", progress.samples},
                          {"train_loss", loss},
                          {"learning_rate", progress.learning_rate},
                          {"seconds", progress.seconds}};
      // A job that ends within an epoch has only a step's line for its last scores.
      if (progress.validation.samples > 0 && (type == "epoch" || !progress.epoch_ended)) {
        line.update(ValidationJson(progress.validation));
      }
      absl::StrAppend(&lines, line.dump(), "\n");
    };
    append("step", progress.recent_loss);
    if (progress.epoch_ended) append("epoch", progress.epoch_loss);
  }
  return lines;
}

// Paths need not be UTF-8.
std::string SummaryText(const OrderedJson& summary) {
  return summary.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

absl::StatusOr<std::string> SummaryJson(const FitRecord& record,
                                        const std::optional<Evaluation>& evaluation,
                                        const absl::Status& ending) {
  proto::JobSpec asked = record.spec;
  asked.mutable_data()->clear_schema();
  ABSL_ASSIGN_OR_RETURN(OrderedJson spec, MessageJson(asked));
  spec["checkpoints"]["dir"] = record.spec.checkpoints().dir();  // As text, not base64.
  proto::Schema fields = record.result.source.saved.schema();
  fields.clear_encodings();  // Vocabularies can be huge, and model.podring has them.
  ABSL_ASSIGN_OR_RETURN(OrderedJson schema, MessageJson(fields));
  schema.erase("encodings");
  const FitSummary& fit = record.summary;
  const Evaluation test = evaluation.value_or(Evaluation{});
  const auto if_tested = [&](double figure) {
    return test.samples > 0 ? OrderedJson(figure) : OrderedJson();
  };
  OrderedJson summary = {
      {"format_version", kFormatVersion},
      {"podring_version", PODRING_VERSION},
      {"job", record.job_id},
      {"error", ending.ok() ? OrderedJson() : OrderedJson(ending.message())},
      {"steps", fit.steps},
      {"total_steps", record.spec.training().origin().steps() + fit.steps},
      {"train_samples", fit.samples},
      {"test_samples", test.samples},
      {"train_loss", fit.loss},
      {"test_loss", if_tested(test.loss)},
      {"test_accuracy", if_tested(test.accuracy)},
      {"test_metrics", test.metrics},
      {"samples_per_second", fit.samples / fit.seconds},
      {"step_seconds", StepJson(record.times)},
      {"wall_seconds", absl::ToDoubleSeconds(record.finished - record.requested) + test.seconds},
      {"startup_seconds", absl::ToDoubleSeconds(record.first_step - record.requested)},
      {"load_seconds", record.data.seconds()},
      {"first_step_unix_seconds", absl::ToDoubleSeconds(record.first_step - absl::UnixEpoch())},
      {"recoveries", fit.recoveries},
      {"resumed_step", fit.resumed_step},
      {"transport", record.group.shared_memory ? "shm" : "grpc"},
      {"isa", IsaName(record.group.isa)},
      {"streamed", record.data.streamed()},
      {"threads", fit.threads},
      {"kept_epoch", fit.kept_epoch},
      {"stopped_early", fit.stopped_early}};
  if (test.metrics.contains("iou") && test.classes.size() <= kMostConfusionClasses)
    summary["test_classes"] = ClassesJson(test);
  summary.update(ValidationJson(fit.validation));
  summary["lineage"] = record.lineage;
  summary["weights_crc32c"] = record.has_weights()
                                  ? OrderedJson(Crc32cOf(record.result.source.saved.weights()))
                                  : OrderedJson();
  summary["spec"] = spec;
  summary["schema"] = schema;
  return SummaryText(summary);
}

std::string EventsOf(const FitRecord& record, const std::optional<Evaluation>& test) {
  watch::EventEncoder encoder;
  std::string events;
  for (const Progress& progress : record.history) {
    const absl::Duration ago = absl::Seconds(record.summary.seconds - progress.seconds);
    events += encoder.Encode(progress, record.finished - ago);
  }
  return test ? events + encoder.Encode(*test, record.finished) : events;
}

}  // namespace

absl::StatusOr<OutputFiles> OutputFilesOf(const FitRecord& record,
                                          const std::optional<Evaluation>& evaluation,
                                          const absl::Status& ending) {
  watch::JobView view = record.view;
  view.launch.id = record.job_id;
  view.End(ending);
  view.evaluation = evaluation;
  OutputFiles files;
  files.metrics = MetricsJsonl(record.history);
  files.page = watch::PageHtml(view);
  files.events = EventsOf(record, evaluation);
  if (!record.traces.empty()) files.trace = watch::TraceJson(record.traces);
  ABSL_ASSIGN_OR_RETURN(files.summary, SummaryJson(record, evaluation, ending));
  if (record.has_weights()) {
    proto::SavedModel saved = record.result.source.saved;
    files.model = saved.weights();
    files.optimizer = record.optimizer.Serialize();
    saved.clear_weights();
    files.graph = SerializeSavedModel(std::move(saved));
  }
  return files;
}

OutputFiles OutputFilesOfRefusal(watch::JobView view, const absl::Status& error) {
  view.End(error);
  OutputFiles files;
  files.page = watch::PageHtml(view);
  files.summary = SummaryText({{"format_version", kFormatVersion},
                               {"podring_version", PODRING_VERSION},
                               {"job", view.launch.id},
                               {"error", error.message()},
                               {"steps", 0},
                               {"lineage", NewLineage()}});
  return files;
}

Authorship AuthorshipOf(std::string_view summary) {
  const auto json = nlohmann::json::parse(summary, nullptr, /*allow_exceptions=*/false);
  Authorship found;
  if (const auto lineage = json.find("lineage"); lineage != json.end() && lineage->is_string()) {
    found.lineage = *lineage;
  }
  if (const auto crc = json.find("weights_crc32c");
      crc != json.end() && crc->is_number_unsigned()) {
    found.weights_crc32c = crc->get<uint32_t>();
  }
  return found;
}

std::string EvaluationJson(const Evaluation& evaluation) {
  OrderedJson confusion;
  if (const size_t count = evaluation.classes.size(); count <= kMostConfusionClasses) {
    std::vector rows(count, std::vector<int64_t>(count));
    for (const auto& [pair, samples] : evaluation.confusion)
      rows[pair.first][pair.second] = samples;
    confusion = rows;
  }
  OrderedJson report = {{"format_version", kFormatVersion},
                        {"samples", evaluation.samples},
                        {"loss", evaluation.loss},
                        {"accuracy", evaluation.accuracy},
                        {"classes", ClassesJson(evaluation)},
                        {"confusion", confusion},
                        {"metrics", evaluation.metrics}};
  for (const auto& [name, metrics] : evaluation.columns) report["columns"][name] = metrics;
  for (const Evaluation::OperatingPoint& point : evaluation.roc) {
    report["roc"].push_back({{"threshold", point.threshold},
                             {"false_positive_rate", point.false_positive_rate},
                             {"true_positive_rate", point.true_positive_rate},
                             {"precision", point.precision}});
  }
  for (const Evaluation::CalibrationBin& bin : evaluation.calibration) {
    report["calibration"].push_back(
        {{"probability", bin.probability}, {"positives", bin.positives}, {"samples", bin.samples}});
  }
  return report.dump() + "\n";
}

}  // namespace podring
