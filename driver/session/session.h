// What the public Context and the commands share: executors that start when they are first needed.
#pragma once

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <stop_token>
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
    kRecover,   // They are kept if they come to rest. Otherwise the next call starts new ones.
    kWindDown,  // They are kept to write the job's last files, and for nothing else.
  };

  explicit Session(Launcher launcher, OnError on_error = OnError::kRecover)
      : launcher_(std::move(launcher)), on_error_(on_error) {}

  const Launcher& launcher() const { return launcher_; }

  // Calls work(coordinator, arguments...). An exception from a caller's handler ends the executors.
  template <typename Work, typename... Arguments>
  std::invoke_result_t<Work, Coordinator&, const Arguments&...> Run(Work work,
                                                                    const Arguments&... arguments) {
    ABSL_RETURN_IF_ERROR(Start());
    std::unique_ptr<Coordinator> coordinator = std::move(idle_);
    auto result = [&] {
      const std::stop_callback interrupt(call_stop_, [&] { coordinator->Interrupt(); });
      return std::invoke(work, *coordinator, arguments...);
    }();
    Keep(std::move(coordinator), result.ok());
    return result;
  }

  // Starts the executors, unless they run.
  absl::Status Start();
  bool has_executors() const { return idle_ != nullptr; }

  // The token cancels what follows, up to the next one. Unlike the context's, it spares the
  // executors.
  void CancelOn(std::stop_token stop) { call_stop_ = std::move(stop); }

  // As in Coordinator. Executors that can no longer be replaced are ended.
  void Rest();
  void Tend();

  // Copies a folder's files to the executors, present and future, in place of the slot's. Returns
  // the URI that it has for them.
  absl::StatusOr<std::string> Upload(int slot, const std::string& folder);

  // They refer to this session.
  SessionAids Aids();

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
  // For the executors that it starts from now on.
  void set_launcher(Launcher launcher) { launcher_ = std::move(launcher); }

 private:
  void Keep(std::unique_ptr<Coordinator> coordinator, bool succeeded);

  Launcher launcher_;
  OnError on_error_;
  std::stop_token call_stop_;
  std::map<int, std::string> uploads_;  // Folders here, by slot.
  LruCache<proto::TableCensus> censuses_{8};
  ImportCache imports_;
  std::unique_ptr<Coordinator> idle_;
};

}  // namespace podring
