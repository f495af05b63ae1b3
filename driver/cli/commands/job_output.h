// The --output of `podring train`, from before the first step to the job's end.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>

#include "driver/cli/commands/train.h"
#include "driver/session/fit.h"
#include "driver/session/session.h"

namespace podring {

// Work in progress stays in the subfolder, so an earlier output is whole until the job succeeds.
// Without --overwrite a job replaces only weights that it wrote, or that it was told to replace in
// an earlier run. Those are known by their checksum, since a path says nothing of what is there
// now.
class JobOutput {
 public:
  JobOutput(Session& session, const TrainCommand& command)
      : session_(session), command_(command), uri_(command.save.output) {}

  // Makes the refusals that do not depend on whether the job resumes.
  absl::Status Check();

  // Makes the others, and settles which files in the subfolder the job supersedes.
  absl::Status Claim(FitPlan& plan);

  absl::Status Publish(const FitRecord& record, const Evaluation& test);

  // Keeps the files of a job that has failed, elsewhere if need be. Returns where the weights went,
  // or an empty string.
  std::string KeepUnfinished(const FitRecord& record, const std::optional<Evaluation>& test,
                             const absl::Status& error);

  // For a job that has failed before its first step, with nobody watching: leaves a summary and a
  // page with the cause, unless they would replace or sit among the files of another.
  void KeepRefusal(const watch::JobView& view, const absl::Status& error) const;

 private:
  bool MayResume() const;
  bool IsShared() const;
  bool OwnsWeights(const FitPlan& plan) const;
  absl::Status ClaimUnfinished(FitPlan& plan);
  std::string Rescue(const OutputFiles& files);

  Session& session_;
  const TrainCommand& command_;
  const std::string uri_;
  proto::OutputSurvey survey_;  // From Check on.
  // From Claim on.
  bool owns_weights_ = false;
  proto::RemoveUnfinished superseded_;
  bool discards_ = false;  // Whether another job's work is among that.
};

std::string UnfinishedFolderOf(const std::string& output);

}  // namespace podring
