#include "models/graph/pass_size.h"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>

#include "models/graph/calls.h"

namespace podring {
namespace {

// The most that one sample's values take at any call, going backward from the outputs.
int64_t PeakBytes(const proto::Graph& graph, const proto::Function& function) {
  std::map<int, int64_t> sizes;
  const auto measure = [&](const proto::Value& value) {
    const bool varies = std::ranges::any_of(
        value.dims(), [](const proto::Size& size) { return size.per_sample() != 0; });
    sizes[value.id()] = varies ? CountOf(DimsAt(value, 1)) * DtypeBytes(value.dtype()) : 0;
  };
  std::ranges::for_each(graph.inputs(), measure);
  for (const proto::Call& call : function.calls()) std::ranges::for_each(call.results(), measure);

  std::map<int, int64_t> alive;
  int64_t bytes = 0;
  int64_t peak = 0;
  const auto need = [&](int id) {
    if (alive.emplace(id, sizes[id]).second) bytes += sizes[id];
  };
  for (const proto::Value& output : function.outputs()) need(output.id());
  for (const proto::Call& call : std::views::reverse(function.calls())) {
    std::ranges::for_each(ValuesRead(call), need);
    peak = std::max(peak, bytes);
    for (const proto::Value& result : call.results()) {
      if (const auto born = alive.extract(result.id())) bytes -= born.mapped();
    }
  }
  return peak;
}

}  // namespace

int SamplesInPass(const proto::Graph& graph) {
  constexpr int64_t kPassBytes = 32 << 20;
  const int64_t bytes = std::max(
      {PeakBytes(graph, graph.prediction()), PeakBytes(graph, graph.scoring()), int64_t{1}});
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(kPassBytes / bytes, 1, kMostSamplesInPass)));
}

}  // namespace podring
