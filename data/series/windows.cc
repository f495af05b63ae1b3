#include "data/series/windows.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace podring {
namespace {

class Windows final : public Split {
 public:
  Windows(std::shared_ptr<const std::vector<float>> values, std::vector<int64_t> starts,
          const proto::Windowing& windowing, bool labelled, std::string uri)
      : values_(std::move(values)),
        starts_(std::move(starts)),
        uri_(std::move(uri)),
        width_(windowing.features_size()),
        window_size_(width_ * windowing.window()) {
    for (int step = 0; labelled && step < windowing.horizon(); ++step) {
      for (const int label : windowing.labels())
        targets_.push_back(window_size_ + step * width_ + label);
    }
  }

  int64_t size() const override { return std::ssize(starts_); }
  bool held() const override { return true; }

  absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const override {
    Batch& batch = *into.batch;
    batch.size = std::ssize(indices);
    batch.origin = uri_;
    batch.fields.resize(targets_.empty() ? 1 : 2);
    float* inputs = Resized(batch.fields[0], batch.size * window_size_);
    float* targets =
        targets_.empty() ? nullptr : Resized(batch.fields[1], batch.size * std::ssize(targets_));
    into.samples.resize(indices.size());
    for (int64_t i = 0; i < batch.size; ++i) {
      const float* window = values_->data() + starts_[indices[i]] * width_;
      inputs = std::copy_n(window, window_size_, inputs);
      targets =
          std::ranges::transform(targets_, targets, [&](int64_t at) { return window[at]; }).out;
      into.samples[i] = {.batch = &batch, .row = i, .index = indices[i]};
    }
    return absl::OkStatus();
  }

 private:
  static float* Resized(Values& field, int64_t count) {
    field.dtype = DType::kFloat32;
    field.bytes.resize(count * sizeof(float));
    return reinterpret_cast<float*>(field.bytes.data());
  }

  std::shared_ptr<const std::vector<float>> values_;
  std::vector<int64_t> starts_;
  std::string uri_;
  int64_t width_;
  int64_t window_size_;
  std::vector<int64_t> targets_;  // Where each is, from the window's first value.
};

bool HasAllLabels(const SeriesTable& table, const proto::Windowing& windowing, int64_t row) {
  return std::ranges::none_of(windowing.labels(), [&](int label) {
    return std::isnan(table.values[row * windowing.features_size() + label]);
  });
}

}  // namespace

WindowStarts FindWindows(const SeriesTable& table, const proto::Windowing& windowing,
                         std::span<const Range> parts) {
  const int64_t span = int64_t{windowing.window()} + windowing.horizon();
  WindowStarts found;
  for (int64_t series = 0; series < std::ssize(parts); ++series) {
    const size_t before = found.rows.size();
    // Both count the rows that end with this one.
    int64_t unbroken = 0;
    int64_t labelled = 0;
    for (int64_t row = parts[series].begin; row < parts[series].end; ++row) {
      if (unbroken > 0 && !Follows(windowing.calendar(), table.times[row - 1], table.times[row])) {
        if (found.gaps++ == 0) found.first_gap = row - 1;
        unbroken = 0;
      }
      found.longest = std::max(found.longest, ++unbroken);
      labelled = HasAllLabels(table, windowing, row) ? labelled + 1 : 0;
      if (unbroken < span) continue;
      labelled >= windowing.horizon() ? found.rows.push_back(row + 1 - span)
                                      : void(++found.unlabelled);
    }
    if (found.rows.size() == before) found.left_out.push_back(series);
  }
  return found;
}

WindowStarts FindLastWindows(const SeriesTable& table, const proto::Windowing& windowing) {
  WindowStarts found;
  for (int64_t series = 0; series < std::ssize(table.series); ++series) {
    const Range rows = table.series[series];
    int64_t first = rows.end - 1;
    for (; first > std::max(rows.begin, rows.end - windowing.window()); --first) {
      if (Follows(windowing.calendar(), table.times[first - 1], table.times[first])) continue;
      if (found.gaps++ == 0) found.first_gap = first - 1;
      break;
    }
    found.longest = std::max(found.longest, rows.end - first);
    rows.end - first == windowing.window() ? found.rows.push_back(first)
                                           : found.left_out.push_back(series);
  }
  return found;
}

SeriesParts HoldOutLatest(const SeriesTable& table, double fraction) {
  SeriesParts parts;
  for (const Range rows : table.series) {
    const int64_t cut = rows.end - HeldOutSamples(fraction, rows.size());
    parts.kept.push_back({.begin = rows.begin, .end = cut});
    parts.held_out.push_back({.begin = cut, .end = rows.end});
  }
  return parts;
}

int64_t FillMissing(SeriesTable& table, const proto::Windowing& windowing) {
  const int width = windowing.features_size();
  int64_t missing = 0;
  for (const Range rows : table.series) {
    for (int64_t at = rows.begin * width; at < rows.end * width; ++at) {
      if (!std::isnan(table.values[at])) continue;
      ++missing;
      table.values[at] =
          at / width > rows.begin
              ? table.values[at - width]
              : static_cast<float>(windowing.features(static_cast<int>(at % width)).mean());
    }
  }
  return missing;
}

std::unique_ptr<Split> WindowSplit(std::shared_ptr<const std::vector<float>> values,
                                   std::vector<int64_t> starts, const proto::Windowing& windowing,
                                   bool labelled, std::string uri) {
  return std::make_unique<Windows>(std::move(values), std::move(starts), windowing, labelled,
                                   std::move(uri));
}

}  // namespace podring
