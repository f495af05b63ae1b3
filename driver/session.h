// What the public Context and the commands share: executors that start when they are first needed.
#pragma once

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>

#include <memory>
#include <utility>

#include "driver/coordinator.h"
#include "driver/fit.h"
#include "driver/launcher.h"
#include "podring/podring.h"

namespace podring {

class Session {
 public:
  explicit Session(Launcher launcher) : launcher_(std::move(launcher)) {}

  const Launcher& launcher() const { return launcher_; }

  // Calls work(coordinator, arguments...), and keeps the executors only if it succeeds: an error,
  // or an exception from a caller's handler, may leave them in the middle of a command.
  template <typename Work, typename... Arguments>
  std::invoke_result_t<Work, Coordinator&, const Arguments&...> Run(Work work,
                                                                    const Arguments&... arguments) {
    std::unique_ptr<Coordinator> coordinator = std::move(idle_);
    if (coordinator == nullptr) {
      ABSL_ASSIGN_OR_RETURN(coordinator, launcher_.Start());
    }
    auto result = std::invoke(work, *coordinator, arguments...);
    if (result.ok()) idle_ = std::move(coordinator);
    return result;
  }

  // As in Context.
  absl::StatusOr<Evaluation> Evaluate(const ReadyModel& model, const EvaluateOptions& options);
  absl::Status CheckOutput(const SaveOptions& options);
  absl::Status Save(const FitRecord& record, const SaveOptions& options);

  // Writes one file of an output that has been checked.
  absl::Status WriteFile(const std::string& uri, const std::string& contents);

  // Like CheckOutput, for a job with checkpoints in `dir`, which may be empty. The output folder
  // may hold them, and a job that is run again may replace the output that it has claimed, for
  // which this sets `overwrite`.
  absl::Status ClaimOutput(SaveOptions& options, const std::string& dir);

  void EndExecutors() { idle_.reset(); }

 private:
  absl::Status CheckOutput(const SaveOptions& options, bool shared);

  Launcher launcher_;
  std::unique_ptr<Coordinator> idle_;
};

}  // namespace podring
