// TensorBoard's event files.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/clock.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "podring/podring.h"

namespace podring::watch {

// Turns a job's reports, in order, into the records of one file.
class EventEncoder {
 public:
  std::string Encode(const Progress& progress, absl::Time time);
  std::string Encode(const Evaluation& test, absl::Time time) const;

 private:
  Progress last_;
};

// A file that grows while the job runs. A failure to write is a warning, and ends it.
class EventFile {
 public:
  // For --tensorboard. It leaves nothing behind.
  static absl::Status Check(const std::string& folder);

  explicit EventFile(const std::string& folder);

  template <typename Report>
  void Add(const Report& report) {
    Append(encoder_.Encode(report, absl::Now()));
  }

 private:
  void Append(const std::string& records);

  std::filesystem::path path_;
  std::ofstream file_;
  EventEncoder encoder_;
};

}  // namespace podring::watch
