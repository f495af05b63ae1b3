#include "models/import/convert.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <crc32c/crc32c.h>

#include <algorithm>
#include <exception>
#include <ranges>

#include "common/text/quoted.h"
#include "models/files/safetensors.h"
#include "models/graph/model.h"
#include "models/graph/program.h"
#include "models/graph/weights.h"
#include "models/import/lower.h"
#include "models/import/rewrite.h"
#include "models/import/split_means.h"
#include "models/import/whole_batch.h"

namespace podring {
namespace {

constexpr int kTraceVersion = 1;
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
  const std::optional<std::vector<int64_t>> dims = SampleDims(trace.input());
  if (!dims || DtypeBytes(trace.input().dtype()) == 0 ||
      (trace.has_target() && !SampleDims(trace.target()))) {
    return Refusal(
        "its input must have the batch as its first dimension, and no other that varies");
  }
  if (CountOf(*dims) > kMaxValueFloats) {
    return Refusal("its input is past the limit of ", kMaxValueFloats, " values a sample");
  }
  if (std::max(trace.training().calls_size(), trace.evaluation().calls_size()) > kMaxCalls) {
    return Refusal("it is past the limit of ", kMaxCalls, " operations");
  }
  for (const proto::Variable& variable : trace.variables()) {
    const int64_t bytes = DtypeBytes(variable.dtype());
    if (bytes == 0 || std::ssize(variable.data()) != CountOf(variable.dims()) * bytes) {
      return Refusal("its tensor ", Quoted(variable.name()), " is damaged; save the model again");
    }
    if (variable.kind() == proto::Variable::TRAINED && variable.dtype() != kFloat32) {
      return Refusal("its parameter ", Quoted(variable.name()), " is ", variable.dtype(),
                     "; podring trains in float32, so call model.float()");
    }
  }
  return absl::OkStatus();
}

const proto::Value* FindResult(const TraceAnalysis& analysis, int id) {
  for (const proto::Call& call : analysis.calls) {
    const auto found = std::ranges::find(call.results(), id, &proto::Value::id);
    if (found != call.results().end()) return &*found;
  }
  return nullptr;
}

absl::Status CheckResults(const TraceAnalysis& analysis) {
  if (!analysis.prediction && !analysis.loss) return Refusal("it returns no tensor");
  for (const std::optional<int> id : {analysis.prediction, analysis.loss}) {
    const proto::Value* value = id ? FindResult(analysis, *id) : nullptr;
    if (id && (value == nullptr || value->dtype() != kFloat32 || !SampleDims(*value) ||
               CountOf(*SampleDims(*value)) == 0)) {
      return Refusal("its output must be computed in float32, with the batch as first dimension");
    }
  }
  return absl::OkStatus();
}

// Many losses pass the prediction and the target through broadcast_tensors, which returns them as
// they are. A tracer then takes its result for the prediction, which would need a target.
void SeePastBroadcast(TraceAnalysis& analysis) {
  for (const proto::Call& call : std::views::reverse(analysis.calls)) {
    if (call.op() != "aten::broadcast_tensors") continue;
    const auto& tensors = call.arguments(0).list().items();
    for (int i = 0; i < std::min(tensors.size(), call.results_size()); ++i) {
      if (call.results(i).id() != analysis.prediction || !tensors[i].has_value()) continue;
      const proto::Value* source = FindResult(analysis, tensors[i].value());
      if (source != nullptr && SampleDims(*source) == SampleDims(call.results(i))) {
        analysis.prediction = source->id();
      }
    }
  }
}

// As in embedding(x.long()), for which scaling would press all tokens into one.
bool CastsInputToIndices(const TraceAnalysis& analysis) {
  const auto is_input = [&](int id) {
    return id == 0 || (analysis.storage.contains(id) && analysis.storage.contains(0) &&
                       analysis.storage.at(id) == analysis.storage.at(0));
  };
  return std::ranges::any_of(analysis.calls, [&](const proto::Call& call) {
    const std::string_view name = BaseName(call);
    return (name == "to" || name == "_to_copy") && call.arguments(0).has_value() &&
           is_input(call.arguments(0).value()) && call.results_size() == 1 &&
           (call.results(0).dtype() == kInt64 || call.results(0).dtype() == "I32");
  });
}

template <typename Calls>
bool ReadsVariable(const Calls& calls, const std::string& name) {
  bool reads = false;
  for (const proto::Call& call : calls) {
    ForEachArgument(call,
                    [&](const proto::Argument& argument) { reads |= argument.variable() == name; });
  }
  return reads;
}

class Conversion {
 public:
  Conversion(proto::Trace trace, const TraceAnalyzer& analyzer)
      : trace_(std::move(trace)), analyzer_(analyzer) {}

  absl::StatusOr<proto::SavedModel> Run() && {
    ABSL_RETURN_IF_ERROR(CheckTrace(trace_));
    *saved_.mutable_recipe() = trace_.recipe();
    ABSL_RETURN_IF_ERROR(PrepareFunctions());
    ABSL_RETURN_IF_ERROR(trace_.fixed_batch() > 0 ? AnalyzeWithFreedBatch() : Analyze());
    ABSL_RETURN_IF_ERROR(SettleKinds());
    CompleteRecipe();
    ABSL_ASSIGN_OR_RETURN(Model model, Model::Create(BuildGraph()));
    proto::Graph graph = model.graph();
    if (training_.loss) {
      const proto::Graph::LossScope scope = SettleLossScope();
      graph = BuildGraph();
      graph.set_loss_scope(scope);
    }
    if (SeparateBufferReaders(*graph.mutable_prediction()) || training_.loss) {
      graph.set_traced_crc32c(crc32c::Crc32c(model.graph().SerializeAsString()));
      ABSL_ASSIGN_OR_RETURN(model, Model::Create(std::move(graph)));
    }
    Weights weights = {.state = std::vector<float>(model.state_size())};
    for (const proto::Variable& variable : trace_.variables()) {
      Assign(weights, *model.Find(variable.name()), variable.data());
    }
    *saved_.mutable_graph() = model.graph();
    saved_.set_weights(SerializeSafetensors(model, weights));
    return std::move(saved_);
  }

 private:
  // Returns its counters.
  std::map<std::string, int64_t> Prepare(proto::Trace::Function& function) const {
    DropAssertions(function);
    CastInput(function, trace_.input());
    SpreadLoss(function);
    for (proto::Call& call : *function.mutable_calls()) analyzer_.Complete(call);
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
    proto::Program whole;
    *whole.add_inputs() = evaluation_.input;
    whole.mutable_calls()->Assign(evaluation_.calls.begin(), evaluation_.calls.end());
    *whole.add_outputs() = *FindResult(evaluation_, *evaluation_.prediction);
    return analyzer_.IsSeparable(whole, trace_.variables()) ? absl::OkStatus() : fixed;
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
    if ((trace_.input().dtype() != kFloat32 || CastsInputToIndices(training_)) &&
        !recipe.has_normalization()) {
      recipe.mutable_normalization()->set_kind(proto::Normalization::NONE);
    }
    if (!training_.loss || recipe.has_loss()) return;
    const bool is_class =
        trace_.target().dtype() == kInt64 && CountOf(DimsAt(trace_.target(), /*batch=*/1)) == 1;
    if (!trace_.has_target()) recipe.set_input_asked_for(true);
    recipe.mutable_loss()->set_kind(proto::LossSpec::MODEL);
    recipe.mutable_loss()->set_target(!trace_.has_target() ? proto::LossSpec::INPUT
                                      : is_class           ? proto::LossSpec::CLASS
                                                           : proto::LossSpec::NUMBERS);
  }

  bool ReadsBuffer(const proto::Program& program) const {
    return std::ranges::any_of(trace_.variables(), [&](const proto::Variable& variable) {
      return variable.kind() == proto::Variable::BUFFER &&
             ReadsVariable(program.calls(), variable.name());
    });
  }

  bool IsSeparable(proto::Program program) const {
    for (proto::Call& call : *program.mutable_calls()) {
      if (call.random() && SwitchToEvaluation(call)) call.set_random(false);
    }
    return analyzer_.IsSeparable(program, trace_.variables());
  }

  // Training writes its buffers, but a prediction only reads them. Returns whether that makes any
  // program separable.
  bool SeparateBufferReaders(proto::Nodes& prediction) const {
    bool changed = false;
    for (proto::Node& node : *prediction.mutable_nodes()) {
      if (!ReadsBuffer(node.program()) || !IsSeparable(node.program())) continue;
      node.mutable_program()->set_separable(true);
      changed = true;
    }
    return changed;
  }

  proto::Nodes NodesFor(const TraceAnalysis& analysis, int result) const {
    proto::Nodes nodes = Lower(analysis, result, trace_.variables(), &analysis == &training_);
    for (proto::Node& node : *nodes.mutable_nodes()) {
      if (!node.has_program()) continue;
      proto::Program& program = *node.mutable_program();
      program.set_separable(!ReadsBuffer(program) && IsSeparable(program));
    }
    return nodes;
  }

  proto::Graph BuildGraph() const {
    proto::Graph graph;
    const std::vector<int64_t> input = *SampleDims(trace_.input());
    *graph.mutable_input() = ShapeOfDims(input).ToProto();
    graph.mutable_input_dims()->Assign(input.begin(), input.end());
    *graph.mutable_nodes() =
        NodesFor(training_, training_.loss ? *training_.loss : *training_.prediction).nodes();
    if (evaluation_.loss) *graph.mutable_scoring() = NodesFor(evaluation_, *evaluation_.loss);
    proto::Nodes& prediction = *graph.mutable_prediction();
    if (evaluation_.prediction) {
      prediction = NodesFor(evaluation_, *evaluation_.prediction);
      const auto dims = *SampleDims(*FindResult(evaluation_, *evaluation_.prediction));
      graph.mutable_prediction_dims()->Assign(dims.begin(), dims.end());
    }
    for (const proto::Variable& variable : trace_.variables()) {
      proto::Variable& declared = *graph.add_variables() = variable;
      const bool in_weights =
          variable.dtype() == kFloat32 || variable.kind() == proto::Variable::COUNTER;
      if (in_weights && !variable.unsaved()) declared.clear_data();
    }
    return graph;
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
