#include "driver/job/tabular_source.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "common/text/quoted.h"
#include "data/tables/fit.h"
#include "models/files/safetensors.h"

namespace podring {

ModelSource SizedSource(std::string_view name, const Model& model, const Weights& weights,
                        const AdamWRecipe& usual, FitOptions& options) {
  options.model = name;
  options.epochs = options.epochs.value_or(usual.epochs);
  options.batch_size = options.batch_size.value_or(usual.batch_size);
  options.schedule.kind = options.schedule.kind.value_or(ScheduleOptions::Kind::kOneCycle);
  ModelSource source = {.name = options.model};
  *source.saved.mutable_graph() = model.graph();
  source.saved.set_weights(SerializeSafetensors(model, weights));
  proto::Recipe& recipe = *source.saved.mutable_recipe();
  recipe.mutable_normalization()->set_kind(proto::Normalization::NONE);
  recipe.mutable_optimizer()->set_kind(proto::OptimizerSpec::ADAMW);
  recipe.mutable_optimizer()->set_learning_rate(usual.learning_rate);
  recipe.mutable_optimizer()->set_weight_decay(usual.weight_decay);
  return source;
}

absl::StatusOr<ModelSource> TabularSource(const proto::TableCensus& census, FitOptions& options) {
  using Kind = LossOptions::Kind;
  using Target = LossOptions::Target;
  const LossOptions& loss = options.loss;
  const auto refuse = [](std::string_view cause) {
    return absl::InvalidArgumentError(absl::StrCat(kTabular, " ", cause));
  };
  if (!options.init_weights.empty())
    return refuse(
        "takes its sizes from the table, and so no --init-weights; pass the output folder as "
        "--model");
  if (loss.kind == Kind::kNll || loss.kind == Kind::kBce || loss.target == Target::kInput) {
    return refuse(
        "gives logits or numbers for a label; use --loss cross-entropy, bce-with-logits or mse");
  }
  const bool logits = loss.kind == Kind::kBceWithLogits;
  const auto is_label = [](const proto::TableCensus::Column& column) {
    return column.rule().label();
  };
  std::optional<bool> classifies;
  if (loss.kind)
    classifies = loss.kind == Kind::kCrossEntropy ||
                 (logits && std::ranges::count_if(census.columns(), is_label) == 1);
  if (loss.target) classifies = loss.target == Target::kClass;
  ABSL_ASSIGN_OR_RETURN(TabularFit fit, FitTabular(census, classifies));
  for (const proto::TableCensus::Column& column : census.columns()) {
    const auto reads_it = [&](const proto::Encoding& encoding) {
      return encoding.source().name() == column.rule().name();
    };
    if (!is_label(column) && std::ranges::none_of(fit.schema.encodings(), reads_it))
      spdlog::info("{} is left out, since it is constant or only names the rows",
                   Quoted(column.rule().name()));
  }
  if (logits) fit.sizes.label_means.clear();
  if (logits && fit.classifies && fit.sizes.outputs == 2) fit.sizes.outputs = 1;
  ABSL_ASSIGN_OR_RETURN(const Model model, TabularModel(fit.sizes));

  ModelSource source = SizedSource(kTabular, model, InitialWeights(model, options.seed.value_or(0)),
                                   TabularRecipeFor(census.rows()), options);
  *source.saved.mutable_schema() = std::move(fit.schema);
  proto::Recipe& recipe = *source.saved.mutable_recipe();
  recipe.mutable_loss()->set_kind(static_cast<proto::LossSpec::Kind>(
      loss.kind.value_or(fit.classifies ? Kind::kCrossEntropy : Kind::kMse)));
  recipe.mutable_loss()->set_target(fit.classifies ? proto::LossSpec::CLASS
                                                   : proto::LossSpec::NUMBERS);
  return source;
}

}  // namespace podring
