#include "driver/reports.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>

#include <nlohmann/json.hpp>
#include <string_view>

namespace podring {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

absl::StatusOr<OrderedJson> SpecJson(const proto::JobSpec& spec) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string text;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(spec, &text, options));
  return OrderedJson::parse(text);
}

}  // namespace

std::string MetricsJsonl(std::span<const Progress> history) {
  std::string lines;
  for (const Progress& progress : history) {
    const auto append = [&](std::string_view type, double loss) {
      const OrderedJson line = {{"type", type},
                                {"step", progress.step},
                                {"epoch", progress.epoch},
                                {"train_samples", progress.samples},
                                {"train_loss", loss},
                                {"seconds", progress.seconds}};
      absl::StrAppend(&lines, line.dump(), "\n");
    };
    append("step", progress.recent_loss);
    if (progress.epoch_ended) append("epoch", progress.epoch_loss);
  }
  return lines;
}

absl::StatusOr<std::string> SummaryJson(const FitRecord& record,
                                        const std::optional<Evaluation>& evaluation) {
  ABSL_ASSIGN_OR_RETURN(const OrderedJson spec, SpecJson(record.spec));
  const FitSummary& fit = record.summary;
  const Evaluation test = evaluation.value_or(Evaluation{});
  const auto if_tested = [&](double figure) {
    return test.samples > 0 ? OrderedJson(figure) : OrderedJson();
  };
  const OrderedJson summary = {
      {"format_version", kFormatVersion},
      {"podring_version", PODRING_VERSION},
      {"steps", fit.steps},
      {"train_samples", fit.samples},
      {"test_samples", test.samples},
      {"train_loss", fit.loss},
      {"test_loss", if_tested(test.loss)},
      {"test_accuracy", if_tested(test.accuracy)},
      {"samples_per_second", fit.samples / fit.seconds},
      {"wall_seconds", absl::ToDoubleSeconds(record.finished - record.requested) + test.seconds},
      {"startup_seconds", absl::ToDoubleSeconds(record.first_step - record.requested)},
      {"load_seconds", record.data.seconds()},
      {"first_step_unix_seconds", absl::ToDoubleSeconds(record.first_step - absl::UnixEpoch())},
      {"recoveries", 0},
      {"transport", record.ring.shared_memory ? "shm" : "grpc"},
      {"isa", absl::AsciiStrToLower(proto::Isa_Name(record.ring.isa))},
      {"streamed", record.data.streamed()},
      {"threads", fit.threads},
      {"spec", spec}};
  return summary.dump(2) + "\n";
}

}  // namespace podring
