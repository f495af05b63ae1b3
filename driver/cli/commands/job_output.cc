#include "driver/cli/commands/job_output.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "data/own_inputs.h"
#include "driver/session/reports.h"
#include "models/files/checkpoint_folder.h"
#include "models/files/output_folder.h"
#include "storage/storage.h"

namespace podring {
namespace {

bool LiesIn(const std::string& uri, const std::string& folder) {
  return !uri.empty() && storage::Absolute(uri).starts_with(storage::Absolute(folder));
}

bool IsCheckpointName(std::string_view name) { return !CheckpointLineage(name).empty(); }

// Whether they are of a job that left no weights, and so are nothing that anyone could lose.
bool HoldsOnlyReports(const proto::OutputSurvey::Unfinished& found) {
  return !AuthorshipOf(found.summary()).lineage.empty() &&
         std::ranges::count(found.names(), kWeightsFile) == 0;
}

absl::Status CheckNothingNeeds(const std::string& unfinished, const FitOptions& fit) {
  if (LiesIn(fit.checkpoints.dir, unfinished)) {
    return storage::BadFile(unfinished, "is cleared by the job; choose another --checkpoint-dir");
  }
  // On a server it is not looked for, as the driver may be unable to reach that.
  if (storage::IsRemote(unfinished) && !LiesIn(fit.model, unfinished) &&
      !LiesIn(fit.init_weights, unfinished) && !LiesIn(fit.continue_from, unfinished)) {
    return absl::OkStatus();
  }
  return CheckSparesInputs("--output", unfinished,
                           {.models = {fit.model, fit.continue_from}, .files = {fit.init_weights}});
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
  proto::RemoveUnfinished command = superseded_;
  command.set_lineage(record.lineage);
  for (const std::string& name : survey_.leftovers()) command.add_files(storage::Join(uri_, name));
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
  // The job may have written no checkpoint yet.
  if (discards_) session_.RemoveUnfinished(superseded_).IgnoreError();
  bool written = session_.WriteOutput(folder, /*overwrite=*/true, *files).ok();
  // The executors may be what has failed, and a driver in a Job usually has their volumes.
  if (!written && session_.launcher().own_job()) {
    written = WriteOutputFolder(folder, /*overwrite=*/true, *files).ok();
  }
  if (!record.has_weights()) return "";
  return written ? folder : Rescue(*files);
}

// The driver writes them itself, since the executors may be what has failed.
void JobOutput::KeepRefusal(const watch::JobView& view, const absl::Status& error) const {
  const absl::StatusOr<proto::OutputSurvey> survey = SurveyOutputFolder(uri_);
  if (!survey.ok() || !CheckOutputFolder(uri_, command_.save.overwrite, IsShared()).ok()) return;
  const auto& names = survey->unfinished().names();
  if (std::ranges::any_of(names, IsOutputName) && !HoldsOnlyReports(survey->unfinished())) return;
  WriteOutputFolder(UnfinishedFolderOf(uri_), /*overwrite=*/true, OutputFilesOfRefusal(view, error))
      .IgnoreError();
}

bool JobOutput::MayResume() const {
  return !command_.fit.checkpoints.dir.empty() ||
         std::ranges::any_of(survey_.unfinished().names(), IsCheckpointName);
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

// Nothing is removed until the job has a checkpoint of its own, since executors may yet refuse it.
absl::Status JobOutput::ClaimUnfinished(FitPlan& plan) {
  const std::string folder = UnfinishedFolderOf(uri_);
  const std::string& lineage = plan.start.lineage();
  const std::string& dir = command_.fit.checkpoints.dir;
  const bool overwrite = command_.save.overwrite;
  const proto::OutputSurvey::Unfinished& found = survey_.unfinished();
  const std::string author = AuthorshipOf(found.summary()).lineage;
  // A driver may have been killed before it wrote the summary.
  const bool own_files = author == lineage || (plan.resumes() && found.summary().empty());
  const bool only_reports = HoldsOnlyReports(found);
  // The plan has read those that are here, and found none whole.
  const bool damaged_checkpoints = dir.empty() && !plan.resumes() && plan.obstacle.empty();

  superseded_.set_uri(folder);
  for (const std::string& name : found.names()) {
    if (CheckpointLineage(name) == lineage && dir.empty()) continue;
    const bool of_a_job = IsCheckpointName(name) || IsOutputName(name);
    const bool expendable = storage::IsTemporaryName(name) ||
                            (IsOutputName(name) && (own_files || only_reports)) ||
                            (IsCheckpointName(name) && damaged_checkpoints);
    if (expendable || (of_a_job && overwrite)) {
      superseded_.add_files(storage::Join(folder, name));
      discards_ |= !expendable;
    } else if (!overwrite && (!plan.resumes() || IsOutputName(name))) {
      return absl::AlreadyExistsError(absl::StrCat(storage::Join(folder, name),
                                                   " is not this job's; pass --overwrite or choose "
                                                   "another --output"));
    }
  }
  if (discards_) plan.warnings.push_back(absl::StrCat("discarding the unfinished job in ", folder));
  // Whoever writes the checkpoints removes the files, so it must see them.
  const Launcher& launcher = session_.launcher();
  if (dir.empty() || launcher.ExecutorsSee(dir) == launcher.ExecutorsSee(folder)) {
    plan.superseded.assign(superseded_.files().begin(), superseded_.files().end());
  }
  return absl::OkStatus();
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
