// Files in a scratch folder, for the tests of CSV, TFRecord and packed.
#pragma once

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <bit>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "data/formats/source.h"
#include "tests/data/formats/record_bytes.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring {

// Each is a label and then its values.
using Rows = std::vector<std::vector<float>>;

inline void AddRows(Samples run, Rows& rows) {
  run.Widen();
  const size_t features = run.floats().size() / run.size();
  for (int64_t i = 0; i < run.size(); ++i) {
    const std::span<const float> values = run.floats().subspan(i * features, features);
    std::vector<float>& row = rows.emplace_back(1, run.labels[i]);
    row.insert(row.end(), values.begin(), values.end());
  }
}

inline Rows RowsOf(const Samples& run) {
  Rows rows;
  AddRows(run, rows);
  return rows;
}

inline absl::StatusOr<Rows> ReadRows(const absl::StatusOr<Reader>& reader) {
  ABSL_RETURN_IF_ERROR(reader.status());
  Rows rows;
  for (int64_t piece = 0; piece < reader->pieces(); ++piece) {
    ABSL_RETURN_IF_ERROR(reader->Scan(piece, [&](const Batch& run) {
      AddRows(Samples::Of(run), rows);
      return absl::OkStatus();
    }));
  }
  return rows;
}

// Floats are drawn from all finite bit patterns.
inline Samples RandomSamples(const Classified& spec, int seed) {
  std::mt19937 random(seed);
  Samples samples{.type = spec.type};
  samples.values.resize(spec.samples * spec.shape.size() * SizeOf(spec.type));
  for (uint8_t& byte : samples.values) byte = random();
  if (spec.type == DType::kFloat32) {
    for (float& value : samples.floats()) value = std::isfinite(value) ? value : 0.5F;
  }
  for (int64_t i = 0; i < spec.samples; ++i) {
    samples.labels.push_back(static_cast<int32_t>((i + seed) % spec.classes));
  }
  return samples;
}

MATCHER_P(HasRows, rows, "") {
  *result_listener << (arg.ok() ? testing::PrintToString(*arg) : arg.status().ToString());
  return arg.ok() && *arg == rows;
}

class RecordFilesTest : public ScratchFolderTest {
 protected:
  // Writes part-0, part-1 and so on.
  std::vector<storage::Entry> Parts(const std::vector<std::string>& contents) const {
    std::vector<storage::Entry> parts;
    for (const std::string& bytes : contents) {
      const std::string name = absl::StrFormat("part-%d", parts.size());
      Write(name, bytes);
      parts.push_back(storage::Stat((root_ / name).string()).value());
    }
    return parts;
  }
};

}  // namespace podring
