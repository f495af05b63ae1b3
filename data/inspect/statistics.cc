#include "data/inspect/statistics.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "common/os/parallel.h"

namespace podring {
namespace {

Moments MomentsOf(std::span<const float> values) {
  Moments moments = {.count = std::ssize(values)};
  for (const float value : values) {
    moments.mean += value;
    moments.least = std::min(moments.least, value);
    moments.most = std::max(moments.most, value);
  }
  moments.mean /= moments.count;
  for (const float value : values) {
    moments.squared_deviations += (value - moments.mean) * (value - moments.mean);
  }
  return moments;
}

// A piece's findings, kept apart so that they can be merged in order.
struct Findings {
  Statistics statistics;
  std::vector<int32_t> labels;
};

void Keep(Statistics& statistics, int32_t label, std::span<const float> sample) {
  if (label >= Statistics::kExampleClasses) return;
  std::vector<std::vector<float>>& kept = statistics.examples[label];
  if (kept.size() < Statistics::kExamplesPerClass) kept.emplace_back(sample.begin(), sample.end());
}

void Add(Batch run, int inputs, bool with_examples, Findings& findings) {
  Statistics& statistics = findings.statistics;
  statistics.floats = statistics.floats || run.fields[0].dtype != DType::kUInt8;
  std::vector<int32_t> labels(run.size);
  for (Values& label : std::span(run.fields).subspan(inputs)) {
    if (label.dtype == DType::kInt32) std::ranges::copy(label.as<int32_t>(), labels.begin());
    if (label.dtype == DType::kFloat32) statistics.numbers.Merge(MomentsOf(label.as<float>()));
  }
  findings.labels.insert(findings.labels.end(), labels.begin(), labels.end());
  run.fields[0].WidenTo(DType::kFloat32);
  const std::span<const float> values = run.fields[0].as<float>();
  const size_t features = values.size() / run.size;
  const size_t plane = features / statistics.channels.size();
  for (int64_t i = 0; i < run.size; ++i) {
    const std::span<const float> sample = values.subspan(i * features, features);
    for (size_t channel = 0; channel < statistics.channels.size(); ++channel) {
      statistics.channels[channel].Merge(MomentsOf(sample.subspan(channel * plane, plane)));
    }
    if (with_examples) Keep(statistics, labels[i], sample);
  }
}

void Merge(const Findings& findings, Statistics& whole) {
  whole.floats = whole.floats || findings.statistics.floats;
  whole.labels.Add(findings.labels);
  whole.numbers.Merge(findings.statistics.numbers);
  for (size_t channel = 0; channel < whole.channels.size(); ++channel) {
    whole.channels[channel].Merge(findings.statistics.channels[channel]);
  }
  for (const auto& [label, samples] : findings.statistics.examples) {
    for (const std::vector<float>& sample : samples) Keep(whole, label, sample);
  }
}

}  // namespace

// Chan's update, which loses no precision when the mean is far from 0.
void Moments::Merge(const Moments& other) {
  if (other.count == 0) return;
  const double gap = other.mean - mean;
  const double weight = static_cast<double>(other.count) / (count + other.count);
  squared_deviations += other.squared_deviations + gap * gap * count * weight;
  mean += gap * weight;
  count += other.count;
  least = std::min(least, other.least);
  most = std::max(most, other.most);
}

double Moments::deviation() const { return std::sqrt(squared_deviations / count); }

absl::StatusOr<Statistics> Measure(const Reader& reader, int threads, bool with_examples) {
  const Shape shape = ShapeOf(reader.schema().inputs(0));
  Statistics blank;
  blank.channels.resize(shape.plane() > 1 && shape.channels <= kMostColours ? shape.channels : 1);
  Statistics whole = blank;
  const int64_t at_once = int64_t{threads} * 4;
  for (int64_t first = 0; first < reader.pieces(); first += at_once) {
    std::vector<Findings> pieces(std::min(at_once, reader.pieces() - first), {.statistics = blank});
    ABSL_RETURN_IF_ERROR(ParallelFor(std::ssize(pieces), threads, [&](int64_t index) {
      return reader.Scan(first + index, [&](Batch run) {
        Add(std::move(run), reader.schema().inputs_size(), with_examples, pieces[index]);
        return absl::OkStatus();
      });
    }));
    for (const Findings& findings : pieces) Merge(findings, whole);
  }
  return whole;
}

}  // namespace podring
