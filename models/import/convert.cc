#include "models/import/convert.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <ranges>

#include "common/text/quoted.h"
#include "models/files/safetensors.h"
#include "models/graph/calls.h"
#include "models/graph/index_inputs.h"
#include "models/graph/model.h"
#include "models/graph/weights.h"
#include "models/import/cuts.h"
#include "models/import/loss_calls.h"
#include "models/import/rewrite.h"
#include "models/import/split_means.h"
#include "models/import/whole_batch.h"

namespace podring {
namespace {

constexpr int kMaxCalls = 200'000;

template <typename... Words>
absl::Status Refusal(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status CheckTrace(const proto::Trace& trace) {
  if (trace.format_version() != kTraceVersion) {
    return Refusal("it is no trace of format ", kTraceVersion,
                   "; use the same version of podring and of its Python package");
  }
  if (trace.inputs().empty()) return Refusal("its forward takes no tensor");
  for (const auto* given : {&trace.inputs(), &trace.labels()}) {
    for (const proto::Value& input : *given) {
      const std::optional<TensorType> type = SampleType(input);
      if (!type) {
        return Refusal("its input ", Quoted(input.name()),
                       " must have the batch as its first dimension, and no other that varies");
      }
      if (type->size() > kMaxValueFloats) {
        return Refusal("its input ", Quoted(input.name()), " is past the limit of ",
                       kMaxValueFloats, " values a sample");
      }
    }
  }
  if (std::max(trace.training().calls_size(), trace.evaluation().calls_size()) > kMaxCalls) {
    return Refusal("it is past the limit of ", kMaxCalls, " operations");
  }
  for (const proto::Variable& variable : trace.variables()) {
    const int64_t bytes = DtypeBytes(variable.dtype());
    if (bytes == 0 || std::ssize(variable.data()) != WeightsIn(variable.dims()) * bytes) {
      return Refusal("its tensor ", Quoted(variable.name()), " is damaged; save the model again");
    }
    if (variable.kind() == proto::Variable::TRAINED && variable.dtype() != kFloat32) {
      return Refusal("its parameter ", Quoted(variable.name()), " is ", variable.dtype(),
                     "; podring trains in float32, so call model.float()");
    }
  }
  return absl::OkStatus();
}

proto::Value LossOf(const TraceAnalysis& analysis) {
  proto::Value loss = *TypesOf(analysis).at(analysis.loss.value());
  loss.set_name("loss");
  return loss;
}

// With their types and names. Logits come first, since a built-in loss takes the first.
std::vector<proto::Value> OutputsOf(const TraceAnalysis& analysis) {
  const std::map<int, const proto::Value*> types = TypesOf(analysis);
  std::vector<proto::Value> outputs;
  for (const proto::Value& output : analysis.outputs) {
    const std::string number = analysis.outputs.size() > 1 ? absl::StrCat("_", outputs.size()) : "";
    outputs.push_back(*types.at(output.id()));
    outputs.back().set_name(output.name().empty() ? "output" + number : output.name());
  }
  std::ranges::stable_partition(outputs,
                                [](const auto& output) { return output.name() == "logits"; });
  return outputs;
}

absl::Status CheckResults(const TraceAnalysis& analysis) {
  if (analysis.outputs.empty() && !analysis.loss) return Refusal("it returns no tensor");
  std::vector<proto::Value> results = OutputsOf(analysis);
  if (!analysis.loss && results.size() > 1 && results[0].name() != "logits") {
    return Refusal(
        "its forward returns ", results.size(),
        " tensors; give it a loss that takes them, or return a dictionary with 'logits'");
  }
  if (analysis.loss) results.push_back(LossOf(analysis));
  for (const proto::Value& result : results) {
    if (result.dtype() == kFloat32 && SampleType(result)) continue;
    return Refusal("its output must be computed in float32, with the batch as first dimension");
  }
  return absl::OkStatus();
}

// Many losses pass the prediction and the target through broadcast_tensors, which returns them as
// they are. A tracer then takes its result for the prediction, which would need a target.
void SeePastBroadcast(TraceAnalysis& analysis) {
  const std::map<int, const proto::Value*> types = TypesOf(analysis);
  for (const proto::Call& call : std::views::reverse(analysis.calls)) {
    if (call.op() != "aten::broadcast_tensors") continue;
    const auto& tensors = call.arguments(0).list().items();
    for (int i = 0; i < std::min(tensors.size(), call.results_size()); ++i) {
      for (proto::Value& output : analysis.outputs) {
        if (output.id() == call.results(i).id() && tensors[i].has_value() &&
            SampleDims(*types.at(tensors[i].value())) == SampleDims(call.results(i))) {
          output.set_id(tensors[i].value());
        }
      }
    }
  }
}

bool ReadsVariable(std::span<const proto::Call> calls, const std::string& name) {
  return std::ranges::any_of(calls, [&](const proto::Call& call) {
    return std::ranges::count(VariablesRead(call), name) > 0;
  });
}

bool IsRead(const proto::Graph& graph, int id) {
  const auto reads = [&](const proto::Call& call) {
    return std::ranges::count(ValuesRead(call), id) > 0;
  };
  return std::ranges::any_of(std::array{&graph.training(), &graph.prediction(), &graph.scoring()},
                             [&](const proto::Function* function) {
                               return std::ranges::any_of(function->calls(), reads) ||
                                      std::ranges::count(function->outputs(), id,
                                                         &proto::Value::id) > 0;
                             });
}

class Conversion {
 public:
  Conversion(proto::Trace trace, const TraceAnalyzer& analyzer)
      : trace_(std::move(trace)), analyzer_(analyzer) {}

  absl::StatusOr<proto::SavedModel> Run() && {
    ABSL_RETURN_IF_ERROR(CheckTrace(trace_));
    *saved_.mutable_recipe() = trace_.recipe();
    *saved_.mutable_warnings() = trace_.warnings();
    saved_.set_keras_config(trace_.keras_config());
    ABSL_RETURN_IF_ERROR(PrepareFunctions());
    for (auto* given : {trace_.mutable_inputs(), trace_.mutable_labels()}) {
      for (proto::Value& input : *given) input.set_dtype(std::string(FedDtype(input)));
    }
    ABSL_RETURN_IF_ERROR(trace_.fixed_batch() > 0 ? AnalyzeWithFreedBatch() : Analyze());
    ABSL_RETURN_IF_ERROR(SettleKinds());
    CompleteRecipe();
    if (training_.loss) saved_.mutable_graph()->set_loss_scope(SettleLossScope());
    BuildGraph(*saved_.mutable_graph());
    CompleteSchema(*saved_.mutable_graph());
    ABSL_ASSIGN_OR_RETURN(const Model model, Model::Create(saved_.graph()));

    std::map<std::string, absl::Cord> values;
    for (proto::Variable& variable : *trace_.mutable_variables()) {
      values[variable.name()] = absl::Cord(std::move(*variable.mutable_data()));
    }
    saved_.set_weights(SerializeSafetensors(model, JoinWeights(model, values)));
    return std::move(saved_);
  }

 private:
  // Returns its counters.
  std::map<std::string, int64_t> Prepare(proto::Trace::Function& function) const {
    DropAssertions(function);
    for (const proto::Value& input : trace_.inputs()) CastInput(function, input);
    for (const proto::Value& label : trace_.labels()) CastInput(function, label);
    SpreadLoss(function);
    for (proto::Call& call : *function.mutable_calls()) analyzer_.Complete(call);
    GroupBags(function);
    return ExtractCounters(function, trace_.variables());
  }

  absl::Status PrepareFunctions() {
    counters_ = Prepare(*trace_.mutable_training());
    modes_switched_ = !trace_.has_evaluation();
    if (!modes_switched_) {
      Prepare(*trace_.mutable_evaluation());
      return absl::OkStatus();
    }
    if (WasTracedForEvaluation(trace_.training())) {
      return Refusal(
          "it was saved in eval mode, so its dropout and batch norm would not train; call "
          "model.train() on the line before torch.export.export or torch.jit.trace");
    }
    *trace_.mutable_evaluation() = trace_.training();
    for (proto::Call& call : *trace_.mutable_evaluation()->mutable_calls())
      SwitchToEvaluation(call);
    return absl::OkStatus();
  }

  absl::Status Analyze() {
    training_ = analyzer_.Analyze(trace_, trace_.training(), /*training=*/true);
    ABSL_RETURN_IF_ERROR(CheckResults(training_));
    evaluation_ = analyzer_.Analyze(trace_, trace_.evaluation(), /*training=*/false);
    SeePastBroadcast(training_);
    SeePastBroadcast(evaluation_);
    if (training_.loss.has_value() != evaluation_.loss.has_value()) {
      return Refusal("it returns a loss in only one of training and evaluation; return it in both");
    }
    return CheckResults(evaluation_);
  }

  // The guess changes nothing at the traced size. So it is right if no sample's result then
  // depends on the batch that it is in.
  absl::Status AnalyzeWithFreedBatch() {
    absl::Status fixed =
        Refusal("it runs only on batches of ", trace_.fixed_batch(),
                "; take sizes from x.shape[0], not len(x), and give torch.export.export "
                "dynamic_shapes=({0: torch.export.Dim.AUTO},) and an example of 2 or more samples");
    FreeBatchSize(*trace_.mutable_training(), trace_.fixed_batch());
    FreeBatchSize(*trace_.mutable_evaluation(), trace_.fixed_batch());
    try {
      if (trace_.training().has_loss() || !Analyze().ok()) return fixed;
    } catch (const std::exception&) {
      return fixed;
    }
    proto::Function whole;
    whole.mutable_calls()->Assign(evaluation_.calls.begin(), evaluation_.calls.end());
    for (proto::Value& output : OutputsOf(evaluation_)) *whole.add_outputs() = std::move(output);
    std::map<int, proto::Value> inputs;
    for (const proto::Value& input : trace_.inputs()) inputs[input.id()] = input;
    return analyzer_.IsSeparable(whole, inputs, trace_.variables()) ? absl::OkStatus() : fixed;
  }

  void SplitMeansOf(TraceAnalysis& analysis, bool training) const {
    const bool is_class = saved_.recipe().loss().target() == proto::LossSpec::CLASS;
    std::optional<proto::Trace::Function> function = SplitMeans(analysis, is_class);
    if (!function) return;
    for (proto::Call& call : *function->mutable_calls()) analyzer_.Complete(call);
    analysis = analyzer_.Analyze(trace_, *function, training);
  }

  proto::Graph::LossScope SettleLossScope() {
    SplitMeansOf(training_, /*training=*/true);
    SplitMeansOf(evaluation_, /*training=*/false);
    std::optional<TraceAnalysis> training = ForWholeBatch(training_);
    std::optional<TraceAnalysis> evaluation = ForWholeBatch(evaluation_);
    if (!training || !evaluation || analyzer_.LossMixesSamples(*evaluation, trace_.variables())) {
      return proto::Graph::EACH_SLICE;
    }
    training_ = *std::move(training);
    evaluation_ = *std::move(evaluation);
    return proto::Graph::WHOLE_BATCH;
  }

  absl::Status SettleKinds() {
    std::vector<std::string> idle;
    for (proto::Variable& variable : *trace_.mutable_variables()) {
      const std::string& name = variable.name();
      const bool trained = variable.kind() == proto::Variable::TRAINED;
      if (training_.written_variables.contains(name) && !trained) {
        if (variable.unsaved() && ReadsVariable(evaluation_.calls, name)) {
          return Refusal("training changes ", Quoted(name),
                         " and evaluation reads it, but it is "
                         "not in the state_dict; make it a persistent buffer (register_buffer)");
        }
        variable.set_kind(proto::Variable::BUFFER);
      } else if (training_.written_variables.contains(name) ||
                 evaluation_.written_variables.contains(name)) {
        return Refusal("its forward changes ", Quoted(name), trained ? "" : " in evaluation",
                       ", which podring cannot honour; change only buffers, and only in training");
      } else if (counters_.contains(name)) {
        variable.set_kind(proto::Variable::COUNTER);
        variable.set_per_step(counters_.at(name));
      } else if (trained && !training_.differentiated_variables.contains(name)) {
        // torch.optim passes over a parameter without a gradient, weight decay and all.
        variable.set_kind(proto::Variable::FIXED);
        idle.push_back(Quoted(name));
      }
    }
    if (!idle.empty()) {
      saved_.add_warnings(absl::StrCat(
          idle.front(), idle.size() > 1 ? absl::StrCat(" and ", idle.size() - 1, " more") : "",
          " will not change: the loss does not depend on ", idle.size() > 1 ? "them" : "it"));
    }
    const auto random = std::ranges::find_if(evaluation_.calls, &proto::Call::random);
    if (modes_switched_ && random != evaluation_.calls.end()) {
      saved_.add_warnings(
          absl::StrCat(Describe(*random),
                       " stays random in evaluation, since the file holds only training "
                       "mode; pass the model.py to get both"));
    }
    return absl::OkStatus();
  }

  void CompleteRecipe() {
    proto::Recipe& recipe = *saved_.mutable_recipe();
    if (!training_.loss || recipe.has_loss()) return;
    const auto& labels = trace_.labels();
    const bool is_class =
        labels.size() == 1 && labels[0].dtype() == kInt64 && SampleType(labels[0])->size() == 1;
    if (labels.empty()) recipe.set_input_asked_for(true);
    recipe.mutable_loss()->set_kind(proto::LossSpec::MODEL);
    recipe.mutable_loss()->set_target(labels.empty() ? proto::LossSpec::INPUT
                                      : is_class     ? proto::LossSpec::CLASS
                                                     : proto::LossSpec::NUMBERS);
  }

  void BuildGraph(proto::Graph& graph) {
    const auto function = [&](const TraceAnalysis& analysis,
                              const std::vector<proto::Value>& outputs) {
      return MarkCuts(analysis, outputs, trace_.variables(), &analysis == &training_, analyzer_);
    };
    *graph.mutable_training() =
        function(training_, {training_.loss ? LossOf(training_) : OutputsOf(training_).front()});
    const std::vector<proto::Value> outputs = OutputsOf(evaluation_);
    *graph.mutable_prediction() = function(evaluation_, outputs);
    if (evaluation_.loss) {
      std::vector<proto::Value> scored = {LossOf(evaluation_)};
      if (!outputs.empty()) scored.push_back(outputs.front());
      *graph.mutable_scoring() = function(evaluation_, scored);
    }
    // A lone input stays, since it also names the samples that a loss may take as its target.
    for (const proto::Value& input : trace_.inputs()) {
      if (trace_.inputs_size() == 1 || IsRead(graph, input.id())) *graph.add_inputs() = input;
    }
    if (std::ranges::any_of(trace_.labels(), std::bind_front(IsRead, std::cref(graph)),
                            &proto::Value::id)) {
      *graph.mutable_labels() = trace_.labels();
    }

    for (proto::Variable& variable : *trace_.mutable_variables()) {
      const bool in_weights = !variable.unsaved() && (variable.dtype() == kFloat32 ||
                                                      variable.kind() == proto::Variable::COUNTER);
      std::string data;
      if (in_weights) data.swap(*variable.mutable_data());
      *graph.add_variables() = variable;
      if (in_weights) data.swap(*variable.mutable_data());
    }
  }

  // What the trace does not say of an input's columns, its name does.
  void CompleteSchema(proto::Graph& graph) {
    if (graph.inputs().empty()) return;
    const std::set<int> with_ids = RetypeIndexInputs(graph);
    const auto& known = trace_.schema().inputs();
    proto::Schema& schema = *saved_.mutable_schema() = trace_.schema();
    schema.clear_inputs();
    for (const proto::Value& input : graph.inputs()) {
      const auto found = std::ranges::find(known, input.name(), &proto::Field::name);
      proto::Field& field = *schema.add_inputs() = found == known.end() ? proto::Field() : *found;
      field.set_name(input.name());
      if (field.columns().empty() && trace_.inputs_size() > 1) field.add_columns(input.name());
      if (with_ids.contains(input.id())) field.set_type(proto::Field::IDS_AMONG_REALS);
    }
    const bool has_ids = !with_ids.empty() || graph.inputs(0).dtype() != kFloat32;
    if (graph.inputs_size() == 1 && has_ids && !saved_.recipe().has_normalization()) {
      saved_.mutable_recipe()->mutable_normalization()->set_kind(proto::Normalization::NONE);
    }
  }

  proto::Trace trace_;
  const TraceAnalyzer& analyzer_;
  std::map<std::string, int64_t> counters_;
  bool modes_switched_ = false;
  TraceAnalysis training_;
  TraceAnalysis evaluation_;
  proto::SavedModel saved_;
};

}  // namespace

absl::StatusOr<proto::SavedModel> ConvertTrace(proto::Trace trace, const TraceAnalyzer& analyzer) {
  return Conversion(std::move(trace), analyzer).Run();
}

}  // namespace podring
