#include "driver/session/session.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "driver/clusters/job_files.h"
#include "models/files/output_folder.h"
#include "storage/storage.h"

namespace podring {
namespace {

std::string UploadName(int slot) { return absl::StrCat("podring-data-", slot); }

absl::Status SendUpload(Coordinator& coordinator, int slot, const std::string& folder) {
  proto::PlaceFiles command;
  command.set_replaces(UploadName(slot));
  ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> entries, storage::ListIfAny(folder));
  for (const storage::Entry& entry : entries) {
    proto::PlaceFiles::File& file = *command.add_files();
    file.set_path(storage::Join(UploadName(slot), entry.name()));
    ABSL_ASSIGN_OR_RETURN(*file.mutable_contents(),
                          storage::ReadFile(entry.uri, kMaxJobFilesBytes));
  }
  return coordinator.Upload(slot, std::move(command));
}

}  // namespace

absl::Status Session::Start() {
  if (idle_ != nullptr) return absl::OkStatus();
  // Executors keep their token for life, so a call's token may cancel only their start.
  std::stop_source start;
  std::unique_ptr<Coordinator> coordinator;
  {
    const std::stop_callback cancel(call_stop_, [&] { start.request_stop(); });
    ABSL_ASSIGN_OR_RETURN(coordinator, call_stop_.stop_possible()
                                           ? launcher_.Start(start.get_token())
                                           : launcher_.Start());
    for (const auto& [slot, folder] : uploads_) {
      ABSL_RETURN_IF_ERROR(SendUpload(*coordinator, slot, folder));
    }
  }
  if (start.stop_requested()) return absl::CancelledError("the job was cancelled");
  idle_ = std::move(coordinator);
  return absl::OkStatus();
}

void Session::Keep(std::unique_ptr<Coordinator> coordinator, bool succeeded) {
  if (on_error_ == OnError::kWindDown) {
    if (!succeeded) coordinator->WindDown();
  } else if (!succeeded || call_stop_.stop_requested()) {
    if (launcher_.options().context.stop.stop_requested() || !coordinator->Recover().ok()) return;
  }
  idle_ = std::move(coordinator);
}

void Session::Rest() {
  if (idle_ != nullptr) idle_->Rest();
}

void Session::Tend() {
  const absl::Status status = idle_ != nullptr ? idle_->Tend() : absl::OkStatus();
  if (status.ok()) return;
  spdlog::warn("the next call starts new executors, as {}", status.message());
  EndExecutors();
}

absl::StatusOr<std::string> Session::Upload(int slot, const std::string& folder) {
  uploads_.erase(slot);
  ABSL_RETURN_IF_ERROR(Run(SendUpload, slot, folder));
  uploads_[slot] = folder;
  return UploadName(slot);
}

SessionAids Session::Aids() {
  SessionAids aids = {.surveyor = {.cache = &censuses_}, .imports = &imports_};
  aids.surveyor.on_executors = [this](const proto::SurveyTable& survey) {
    return Run(&Coordinator::SurveyTable, survey);
  };
  for (const auto& [slot, folder] : uploads_) aids.surveyor.uploads[UploadName(slot)] = folder;
  return aids;
}

absl::StatusOr<Evaluation> Session::Evaluate(const ReadyModel& model,
                                             const EvaluateOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Task task,
                        MakeInferenceTask(launcher_, model, options, Model::Purpose::kScoring));
  return Run(RunEvaluation, model, task);
}

absl::Status Session::CheckOutput(const SaveOptions& options, bool shared) {
  return launcher_.ExecutorsSee(options.output)
             ? Run(&Coordinator::CheckOutput, options.output, options.overwrite, shared)
             : CheckOutputFolder(options.output, options.overwrite, shared);
}

absl::Status Session::WriteOutput(const std::string& uri, bool overwrite,
                                  const OutputFiles& files) {
  return launcher_.ExecutorsSee(uri) ? Run(&Coordinator::WriteOutput, uri, overwrite, files)
                                     : WriteOutputFolder(uri, overwrite, files);
}

absl::StatusOr<proto::OutputSurvey> Session::SurveyOutput(const std::string& uri) {
  return launcher_.ExecutorsSee(uri) ? Run(&Coordinator::SurveyOutput, uri)
                                     : SurveyOutputFolder(uri);
}

absl::Status Session::RemoveUnfinished(const proto::RemoveUnfinished& command) {
  return launcher_.ExecutorsSee(command.uri()) ? Run(&Coordinator::RemoveUnfinished, command)
                                               : podring::RemoveUnfinished(command);
}

absl::Status Session::WriteFile(const std::string& uri, const std::string& contents) {
  return launcher_.ExecutorsSee(uri) ? Run(&Coordinator::WriteFile, uri, contents)
                                     : storage::WriteFile(uri, contents);
}

}  // namespace podring
