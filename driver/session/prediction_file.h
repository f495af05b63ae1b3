#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/tables/stored_rows.h"
#include "models/metrics/scoring.h"
#include "podring/podring.h"
#include "storage/storage.h"

namespace podring {

// Writes predictions as they come, as CSV, Parquet or .npy by the file's name. Nothing shows before
// Commit.
class PredictionFile {
 public:
  struct Options {
    std::string uri;
    bool probabilities = false;
    Scoring scoring;
    bool classifies = false;
    std::vector<std::string> class_names;  // Those that are known.
    std::optional<absl::Cord> kept;        // From ReadColumns. Rows are otherwise numbered.
    // Of a forecast. A table then has a row for each step of a horizon, and these columns.
    std::vector<std::string> label_columns;
    int horizon = 0;
  };

  static absl::Status CheckName(const std::string& uri, bool keeps_columns);
  static bool IsTable(const std::string& uri);
  static bool HasTypes(const std::string& uri);

  explicit PredictionFile(Options options);

  int64_t samples() const { return samples_; }

  absl::Status Append(const Predictions& run);
  absl::Status Commit();

 private:
  absl::Status Begin(const Predictions& run);
  // With probabilities in place of the first output.
  std::vector<float> WithProbabilities(std::span<const float> values) const;
  absl::Status AppendRows(std::span<const float> scores, std::span<const float> values);
  void AddClasses(std::span<const float> scores, RawBatch& table) const;

  Options options_;
  std::optional<StoredRowsReader> kept_;
  std::unique_ptr<storage::Writer> file_;  // From the first run on, as it makes its folder.
  std::unique_ptr<TableWriter> table_;
  int64_t width_ = 0;               // Of a sample's outputs,
  std::vector<std::string> names_;  // and the columns that they become.
  int64_t samples_ = 0;
};

}  // namespace podring
