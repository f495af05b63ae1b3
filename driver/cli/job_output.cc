#include "driver/cli/job_output.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "data/checkpoint_folder.h"
#include "data/output_folder.h"
#include "data/own_inputs.h"
#include "data/storage/storage.h"
#include "driver/reports.h"

namespace podring {
namespace {

bool LiesIn(const std::string& uri, const std::string& folder) {
  return !uri.empty() && storage::Absolute(uri).starts_with(storage::Absolute(folder));
}

// The subfolder is cleared before the job starts, or else once it has succeeded.
absl::Status CheckNothingNeeds(const std::string& unfinished, const FitOptions& fit) {
  if (LiesIn(fit.checkpoints.dir, unfinished)) {
    return storage::BadFile(unfinished, "is cleared by the job; choose another --checkpoint-dir");
  }
  // On a server it is not looked for, as the driver may be unable to reach that.
  if (storage::IsRemote(unfinished) && !LiesIn(fit.model, unfinished) &&
      !LiesIn(fit.init_weights, unfinished)) {
    return absl::OkStatus();
  }
  return CheckSparesInputs("--output", unfinished,
                           {.models = {fit.model}, .files = {fit.init_weights}});
}

// The most lasting first.
std::vector<std::string> RescuePlaces(const Launcher& launcher, const std::string& checkpoints) {
  std::vector<std::string> places;
  if (!checkpoints.empty()) places.push_back(checkpoints);
  // The driver's own disk ends with its pod.
  if (std::getenv("KUBERNETES_SERVICE_HOST") != nullptr) {
    places.insert(places.end(), launcher.mounts().begin(), launcher.mounts().end());
  }
  std::error_code ignored;
  for (const std::filesystem::path& place :
       {std::filesystem::current_path(ignored), std::filesystem::temp_directory_path(ignored),
        std::filesystem::path("/var/tmp"), std::filesystem::path("/dev/shm")}) {
    if (!place.empty()) places.push_back(place);
  }
  return places;
}

}  // namespace

std::string UnfinishedFolderOf(const std::string& output) {
  return storage::Join(output, kUnfinishedFolder);
}

absl::Status JobOutput::Check() {
  ABSL_RETURN_IF_ERROR(CheckNothingNeeds(UnfinishedFolderOf(uri_), command_.fit));
  ABSL_ASSIGN_OR_RETURN(survey_, session_.SurveyOutput(uri_));
  return session_.CheckOutput({.output = uri_, .overwrite = command_.save.overwrite || MayResume()},
                              IsShared());
}

absl::Status JobOutput::Claim(FitPlan& plan) {
  const bool overwrite = command_.save.overwrite;
  if (!command_.fit.checkpoints.dir.empty()) {
    ABSL_RETURN_IF_ERROR(CheckUnobstructed(plan));
  } else if (!overwrite) {
    ABSL_RETURN_IF_ERROR(CheckUnobstructed(plan, "pass --overwrite to discard them"));
  }
  owns_weights_ = OwnsWeights(plan);
  if (!overwrite && MayResume()) {
    ABSL_RETURN_IF_ERROR(session_.CheckOutput({.output = uri_, .overwrite = owns_weights_},
                                              IsShared() || plan.resumes()));
  }
  if (survey_.has_weights_crc32c()) plan.start.set_replaceable_crc32c(survey_.weights_crc32c());
  return ClaimUnfinished(plan);
}

absl::Status JobOutput::Publish(const FitRecord& record, const Evaluation& test) {
  bool overwrite = command_.save.overwrite;
  if (!overwrite && owns_weights_) {
    // Another job may have finished here meanwhile.
    ABSL_ASSIGN_OR_RETURN(const proto::OutputSurvey now, session_.SurveyOutput(uri_));
    overwrite = now.has_weights_crc32c() && now.weights_crc32c() == survey_.weights_crc32c();
  }
  ABSL_ASSIGN_OR_RETURN(const OutputFiles files, OutputFilesOf(record, test));
  ABSL_RETURN_IF_ERROR(session_.WriteOutput(uri_, overwrite, files));
  proto::RemoveUnfinished command;
  command.set_uri(uri_);
  *command.mutable_leftovers() = survey_.leftovers();
  if (const absl::Status removed = session_.RemoveUnfinished(command); !removed.ok()) {
    spdlog::warn("the output is whole, but {}", removed.message());
  }
  return absl::OkStatus();
}

std::string JobOutput::KeepUnfinished(const FitRecord& record,
                                      const std::optional<Evaluation>& test,
                                      const absl::Status& error) {
  const absl::StatusOr<OutputFiles> files = OutputFilesOf(record, test, error);
  if (!files.ok()) return "";
  std::string folder = UnfinishedFolderOf(uri_);
  const bool written = session_.WriteOutput(folder, /*overwrite=*/true, *files).ok();
  if (!record.has_weights()) return "";
  return written ? folder : Rescue(*files);
}

bool JobOutput::MayResume() const {
  return !command_.fit.checkpoints.dir.empty() || survey_.unfinished().has_checkpoints();
}

bool JobOutput::IsShared() const {
  return LiesIn(command_.fit.checkpoints.dir, uri_) || LiesIn(command_.watch.tensorboard, uri_);
}

bool JobOutput::OwnsWeights(const FitPlan& plan) const {
  if (!plan.resumes() || !survey_.has_weights_crc32c()) return false;
  const uint32_t there = survey_.weights_crc32c();
  const auto vouches = [&](std::string_view summary) {
    const Authorship author = AuthorshipOf(summary);
    return author.lineage == plan.start.lineage() && author.weights_crc32c == there;
  };
  return (plan.start.has_replaceable_crc32c() && plan.start.replaceable_crc32c() == there) ||
         std::ranges::any_of(survey_.summaries(), vouches) ||
         vouches(survey_.unfinished().summary());
}

absl::Status JobOutput::ClaimUnfinished(FitPlan& plan) {
  if (!survey_.has_unfinished()) return absl::OkStatus();
  const proto::OutputSurvey::Unfinished& found = survey_.unfinished();
  const std::string folder = UnfinishedFolderOf(uri_);
  const bool has_own_checkpoints = !command_.fit.checkpoints.dir.empty();
  if (plan.resumes() && !has_own_checkpoints) return absl::OkStatus();
  const bool ours = AuthorshipOf(found.summary()).lineage == plan.start.lineage();
  // Without --checkpoint-dir, the plan has read its checkpoints and found none that is whole.
  const bool holds_work =
      (found.has_weights() && !ours) ||
      (found.has_checkpoints() && (has_own_checkpoints || !plan.obstacle.empty()));
  if (!command_.save.overwrite && (holds_work || (found.has_foreign_files() && !plan.resumes()))) {
    return absl::AlreadyExistsError(absl::StrCat(folder,
                                                 " holds files that this job cannot go on from; "
                                                 "pass --overwrite or choose another --output"));
  }
  if (holds_work) {
    plan.warnings.push_back(absl::StrCat("discarding the unfinished job in ", folder));
  }
  proto::RemoveUnfinished command;
  command.set_uri(uri_);
  return session_.RemoveUnfinished(command);
}

std::string JobOutput::Rescue(const OutputFiles& files) {
  const Launcher& launcher = session_.launcher();
  for (const std::string& place : RescuePlaces(launcher, command_.fit.checkpoints.dir)) {
    std::string folder = storage::Join(place, "podring-rescued-" + NewLineage());
    if (session_.WriteOutput(folder, /*overwrite=*/false, files).ok()) return folder;
    if (!launcher.ExecutorsSee(folder)) storage::Remove(folder).IgnoreError();
  }
  return "";
}

}  // namespace podring
