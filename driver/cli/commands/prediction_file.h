#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "podring/podring.h"
#include "storage/storage.h"

namespace podring {

// Writes predictions as they come, as CSV or .npy by the file's name. Nothing shows before Commit.
class PredictionFile {
 public:
  static absl::Status CheckName(const std::string& uri);

  // `classes` is set for a classifier, and then has the names that are known.
  PredictionFile(std::string uri, std::optional<std::vector<std::string>> classes);

  int64_t samples() const { return samples_; }

  absl::Status Append(const Predictions& run);
  absl::Status Commit() { return file_->Commit(); }

 private:
  std::string CsvHeader(const Predictions& run) const;
  void AddCsvRow(std::span<const float> values, std::string& text);

  std::string uri_;
  bool csv_;
  std::optional<std::vector<std::string>> classes_;
  std::unique_ptr<storage::Writer> file_;  // From the first run on, as it makes its folder.
  int64_t scores_ = 0;                     // The size of the first output.
  int64_t samples_ = 0;
};

}  // namespace podring
