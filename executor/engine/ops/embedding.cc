// nn.Embedding and nn.EmbeddingBag. A pass costs what its ids do, whatever the table's size.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "common/text/quoted.h"
#include "executor/engine/ops/index_map.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

// Where a sample's ids are: the i-th is value[map.at[i]] + offsets[i]. Models often pick columns of
// their input and shift them, which costs less here than in a stage of its own.
struct IdSource {
  int value = 0;
  IndexMap map;
  std::vector<int64_t> offsets;
  std::vector<int> calls;  // That lie between the value and the ids.
};

// Goes back over the call that computes the source's value. None if that does more.
std::optional<IdSource> StepBack(const Model& model, IdSource source) {
  const int index = model.writer(source.value);
  if (index < 0 || !model.StandsAlone(index) || model.call(index).mixes_samples())
    return std::nullopt;
  const proto::Call& call = model.call(index);
  if (call.arguments().empty() || !call.arguments(0).has_value()) return std::nullopt;
  const proto::Value& before = model.value(call.arguments(0).value());
  const std::optional<IndexMap::Dims> dims = MappedDims(before);
  const bool varies =
      model.writer(before.id()) < 0 || !model.call(model.writer(before.id())).invariant();
  const bool is_integer = model.value(source.value).dtype() == kInt64;
  if (!dims || !varies ||
      !(before.dtype() == kFloat32 || (before.dtype() == kInt64 && is_integer))) {
    return std::nullopt;
  }
  const auto result = std::ranges::find(call.results(), source.value, &proto::Value::id);
  std::optional<IndexMap> view = ViewOf(
      model, call, static_cast<int>(result - call.results().begin()), IndexMap::Identity(*dims));
  if (IsOneOf(call, {"add"}) && is_integer && IntegerOf(ArgumentOf(call, "alpha")) == 1) {
    std::optional<Integers> offsets = IntegersOf(model, ArgumentOf(call, "other"));
    const auto spread = offsets ? offsets->map.Broadcast(*dims) : std::nullopt;
    if (!spread) return std::nullopt;
    offsets->map = *spread;
    for (int64_t i = 0; i < source.map.size(); ++i)
      source.offsets[i] += (*offsets)[source.map.at[i]];
    view = IndexMap::Identity(*dims);
  }
  if (!view) return std::nullopt;
  for (int32_t& at : source.map.at) at = view->at[at];
  source.value = before.id();
  source.calls.push_back(index);
  return source;
}

// It ends at integers, or at an input of the graph, which has no gradient.
IdSource FindIds(const Model& model, int ids) {
  IdSource found = {.value = ids, .map = IndexMap::Identity(DimsOfSample(model.value(ids)))};
  found.offsets.resize(found.map.size());
  for (std::optional<IdSource> next = found; (next = StepBack(model, *next));) {
    if (model.value(next->value).dtype() == kInt64 || model.writer(next->value) < 0) found = *next;
  }
  return found;
}

// The place among the graph's inputs of the first that the value is computed from.
int InputBehind(const Model& model, int id) {
  const auto varies = [&](int read) {
    return model.writer(read) < 0 || !model.call(model.writer(read)).invariant();
  };
  while (model.writer(id) >= 0) {
    const std::vector<int> read = ValuesRead(model.call(model.writer(id)));
    const auto first = std::ranges::find_if(read, varies);
    if (first == read.end()) return -1;
    id = *first;
  }
  const auto& inputs = model.graph().inputs();
  const auto found = std::ranges::find(inputs, id, &proto::Value::id);
  return found == inputs.end() ? -1 : static_cast<int>(found - inputs.begin());
}

class Embedding final : public TunedStage {
 public:
  // `pooling` is the lookup's own, or that of the call after it.
  Embedding(const StageContext& context, const Lookup& lookup, const IdSource& source,
            Lookup::Pooling pooling)
      : TunedStage(context),
        source_(source),
        table_(*context.model.Find(lookup.table)),
        rows_(context.rows),
        index_(rows_.IndexOf(table_)),
        begun_(context.begun.contains(&table_)),
        padding_(lookup.padding),
        leaves_out_padding_(lookup.pooling != Lookup::Pooling::kNone),
        averages_(pooling == Lookup::Pooling::kMean),
        given_factors_(lookup.factors ? context.inputs.back() : Tensor()),
        graph_input_(InputBehind(context.model, source.value)),
        reads_graph_input_(context.model.writer(source.value) < 0),
        dim_(table_.dims[1]),
        per_sample_(source.map.size()),
        length_(pooling == Lookup::Pooling::kNone ? 1 : per_sample_),
        ids_(context.arena.Allocate<int64_t>(layout_.capacity() * per_sample_)),
        targets_(context.arena.Allocate<float*>(layout_.lanes * per_sample_)) {
    if (averages_ || lookup.factors) factors_ = context.arena.Allocate(std::ssize(ids_)).data();
    if (index_ >= 0) rows_.Expect(index_, std::ssize(ids_));
  }

  std::string kernel() const override {
    return index_ >= 0 ? "lookup, gradient by rows" : "lookup";
  }
  int64_t scratch_floats() const override { return workers_.parts() * block_floats() + dim_; }

  void Forward(const Pass& pass) override {
    ReadIds(pass);
    const kernels::Embeddings table = TableIn(pass);
    Share(layout_.blocks, [&](int part, Range blocks) {
      const int64_t end = std::min<int64_t>(blocks.end * layout_.lanes, pass.samples) * per_sample_;
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        const int valid = layout_.Valid(static_cast<int>(block), pass.samples);
        const int64_t first = block * layout_.lanes * per_sample_;
        float* out = output_.values() + Plane(output_, block);
        float* rows = layout_.row_major() ? out : pass.scratch + part * block_floats();
        kernels_.gather_rows({.table = &table,
                              .ids = &ids_[first],
                              .factors = FactorsFrom(first),
                              .bags = valid * per_sample_ / length_,
                              .length = length_,
                              .upcoming = table_.range.size() > kCachedFloats ? end - first : 0,
                              .out = rows});
        if (layout_.row_major()) continue;
        std::fill(rows + valid * width(), rows + block_floats(), 0.0F);
        kernels_.transpose(rows, width(), layout_.lanes, width(), {.data = out}, layout_.lanes);
      }
    });
  }

  // On one core, since a row's gradient is summed in the samples' order.
  void Backward(const Pass& pass) override {
    float* dense = index_ < 0 && table_.trained() ? pass.update + table_.range.begin : nullptr;
    if (dense != nullptr && !begun_) std::fill_n(dense, table_.range.size(), 0.0F);
    for (int block = 0; block < CeilDiv(pass.samples, layout_.lanes); ++block) {
      const int64_t first = int64_t{block} * layout_.lanes * per_sample_;
      const int64_t count = layout_.Valid(block, pass.samples) * per_sample_;
      const float* gradients = output_.gradient + Plane(output_, block);
      if (layout_.row_major()) {
        std::copy_n(gradients, width(), pass.scratch);
      } else {
        kernels_.transpose(gradients, layout_.lanes, width(), layout_.lanes, {.data = pass.scratch},
                           width());
      }
      if (given_factors_.gradient != nullptr) DifferentiateFactors(pass, first, count);
      if (!table_.trained()) continue;
      if (dense == nullptr)
        rows_.Touch(index_, ids_.subspan(first, count), padding_, targets_.data());
      for (int64_t i = 0; i < count && dense != nullptr; ++i) {
        const int64_t id = ids_[first + i];
        targets_[i] = id < 0 || id == padding_ ? nullptr : dense + id * dim_;
      }
      kernels_.scatter_rows({.gradients = pass.scratch,
                             .factors = FactorsFrom(first),
                             .targets = targets_.data(),
                             .bags = count / length_,
                             .length = length_,
                             .dim = dim_});
    }
  }

 private:
  int64_t width() const { return output_.type.size(); }
  int64_t block_floats() const { return layout_.lanes * width(); }
  const float* FactorsFrom(int64_t id) const {
    return factors_ != nullptr ? factors_ + id : nullptr;
  }

  kernels::Embeddings TableIn(const Pass& pass) const {
    if (index_ >= 0 && !pass.tables.empty()) return pass.tables[index_];
    return {.rows = {.weights = const_cast<float*>(pass.state) + table_.range.begin}, .dim = dim_};
  }

  void ReadIds(const Pass& pass) {
    if (input_.type.dtype == DType::kInt64) ReadIdsOf<int64_t>(pass);
    if (input_.type.dtype == DType::kInt32) ReadIdsOf<int32_t>(pass);
    if (input_.type.dtype == DType::kFloat32) ReadIdsOf<float>(pass);
    if (given_factors_.data != nullptr) {
      std::copy_n(given_factors_.values(), pass.samples * per_sample_, factors_);
    }
    for (int64_t first = 0; averages_ && first < pass.samples * per_sample_; first += length_) {
      const int64_t kept = length_ - std::ranges::count(ids_.subspan(first, length_), -1);
      std::fill_n(factors_ + first, length_, 1.0F / static_cast<float>(std::max<int64_t>(kept, 1)));
    }
  }

  template <typename Stored>
  void ReadIdsOf(const Pass& pass) {
    const int64_t stride = input_.type.size();
    const auto rows = static_cast<double>(table_.dims[0]);
    const int64_t left_out = leaves_out_padding_ ? padding_ : -1;
    int64_t* next = ids_.data();
    for (int sample = 0; sample < pass.samples; ++sample) {
      const Stored* values = static_cast<const Stored*>(input_.data) + sample * stride;
      for (int64_t i = 0; i < per_sample_; ++i) {
        const Stored stored = values[source_.map.at[i]];
        // In doubles, which no value overflows, and which hold every valid id.
        double id = static_cast<double>(stored);
        if constexpr (std::is_floating_point_v<Stored>) id = std::trunc(id);
        id += static_cast<double>(source_.offsets[i]);
        const bool in_range = id >= 0 && id < rows;  // NaN is not.
        if (!in_range) Refuse(pass, sample, i, absl::StrCat(stored));
        *next++ = static_cast<int64_t>(id) == left_out ? -1 : static_cast<int64_t>(id);
      }
    }
  }

  [[noreturn]] void Refuse(const Pass& pass, int sample, int64_t i, std::string_view stored) const {
    const auto position =
        reads_graph_input_ ? std::optional<int64_t>(source_.map.at[i]) : std::nullopt;
    const bool known = pass.locate != nullptr && graph_input_ >= 0;
    throw BadValue(absl::StrCat(
        known ? (*pass.locate)(graph_input_, position, sample) : "a sample",
        reads_graph_input_ ? " has the id " : " leads to the id ", stored,
        source_.offsets[i] == 0 ? ""
                                : absl::StrCat(", to which the model adds ", source_.offsets[i]),
        ", but the embedding ", Quoted(table_.name), " has rows 0 to ", table_.dims[0] - 1,
        "; correct the id, or train with more rows or with the column in --categorical"));
  }

  // The scratch has the gradients of the block's bags.
  void DifferentiateFactors(const Pass& pass, int64_t first, int64_t count) const {
    const kernels::Embeddings table = TableIn(pass);
    float* row = pass.scratch + block_floats();
    for (int64_t i = 0; i < count; ++i) {
      kernels_.gather_rows(
          {.table = &table, .ids = &ids_[first + i], .bags = 1, .length = 1, .out = row});
      float& gradient = given_factors_.gradient[first + i];
      gradient = std::inner_product(row, row + dim_, pass.scratch + i / length_ * dim_,
                                    given_factors_.accumulate ? gradient : 0.0F);
    }
  }

  IdSource source_;
  const Variable& table_;
  RowGradients& rows_;
  int index_;  // Among the tables whose gradients are rows, or -1.
  bool begun_;
  int64_t padding_;
  bool leaves_out_padding_;
  bool averages_;
  Tensor given_factors_;
  int graph_input_;
  bool reads_graph_input_;
  int64_t dim_;
  int64_t per_sample_;      // Ids.
  int64_t length_;          // Of a bag.
  std::span<int64_t> ids_;  // Of the last Forward, by sample. -1 for one that is left out.
  std::span<float*> targets_;
  float* factors_ = nullptr;  // Likewise, unless all are 1.
};

// Of `call`, if it sums or averages a list of rows.
Lookup::Pooling PoolingOfRows(const CallView& call) {
  const auto& axes = call.Arg("dim").list().items();
  if (!call.Is({"sum", "mean"}) || call.input().size() != 2 || axes.size() != 1 ||
      AxisOf(axes[0], 3) != 1) {
    return Lookup::Pooling::kNone;
  }
  return call.Is({"sum"}) ? Lookup::Pooling::kSum : Lookup::Pooling::kMean;
}

}  // namespace

std::optional<Match> MatchEmbedding(const Model& model, int index, Target target) {
  const std::optional<Lookup> lookup = model.LookupAt(index);
  if (!lookup) return std::nullopt;
  const IdSource source = FindIds(model, lookup->ids);
  Match match = {.inputs = {source.value},
                 .layout = Match::Layouts::kRowsToLanes,
                 .heavy = true,
                 .bypassed = source.calls};
  if (lookup->factors) match.inputs.push_back(*lookup->factors);
  Lookup::Pooling pooling = lookup->pooling;
  const std::optional<CallView> reader = CallView::OnlyReaderOf(model, index, target);
  if (reader && pooling == Lookup::Pooling::kNone) {
    pooling = PoolingOfRows(*reader);
    if (pooling != Lookup::Pooling::kNone) match.last = reader;
  }
  match.make = Making<Embedding>(*lookup, source, pooling);
  return match;
}

}  // namespace podring::tuned
