// What the public Context and the commands share: executors that start when they are first needed.
#pragma once

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <utility>

#include "driver/clusters/launcher.h"
#include "driver/coordination/coordinator.h"
#include "driver/session/fit.h"
#include "podring/podring.h"

namespace podring {

class Session {
 public:
  // What becomes of the executors after an error, which may leave them in the middle of a command.
  enum class OnError {
    kEndExecutors,  // The next call starts new ones.
    kWindDown,      // They are kept to write the job's last files, and for nothing else.
  };

  explicit Session(Launcher launcher, OnError on_error = OnError::kEndExecutors)
      : launcher_(std::move(launcher)), on_error_(on_error) {}

  const Launcher& launcher() const { return launcher_; }

  // Calls work(coordinator, arguments...). An exception from a caller's handler ends the executors.
  template <typename Work, typename... Arguments>
  std::invoke_result_t<Work, Coordinator&, const Arguments&...> Run(Work work,
                                                                    const Arguments&... arguments) {
    std::unique_ptr<Coordinator> coordinator = std::move(idle_);
    if (coordinator == nullptr) {
      ABSL_ASSIGN_OR_RETURN(coordinator, launcher_.Start());
    }
    auto result = std::invoke(work, *coordinator, arguments...);
    if (!result.ok()) coordinator->WindDown();
    if (result.ok() || on_error_ == OnError::kWindDown) idle_ = std::move(coordinator);
    return result;
  }

  TableSurveyor::Round Surveying() {
    return
        [this](const proto::SurveyTable& survey) { return Run(&Coordinator::SurveyTable, survey); };
  }

  // As in Context.
  absl::StatusOr<Evaluation> Evaluate(const ReadyModel& model, const EvaluateOptions& options);

  // What models/files/output_folder.h does, by an executor if the place is one that pods see.
  absl::Status CheckOutput(const SaveOptions& options, bool shared = false);
  absl::Status WriteOutput(const std::string& uri, bool overwrite, const OutputFiles& files);
  absl::StatusOr<proto::OutputSurvey> SurveyOutput(const std::string& uri);
  absl::Status RemoveUnfinished(const proto::RemoveUnfinished& command);

  // Writes one file of an output that has been checked.
  absl::Status WriteFile(const std::string& uri, const std::string& contents);

  void EndExecutors() { idle_.reset(); }

 private:
  Launcher launcher_;
  OnError on_error_;
  std::unique_ptr<Coordinator> idle_;
};

}  // namespace podring
