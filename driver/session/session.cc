#include "driver/session/session.h"

#include "models/files/output_folder.h"
#include "storage/storage.h"

namespace podring {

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
