// One fit of a live session, with its events and its pauses.
#pragma once

#include <absl/status/status.h>

#include <memory>
#include <string>

#include "driver/live/channel.h"
#include "driver/live/folders.h"
#include "driver/session/session.h"

namespace podring::live {

struct FitCall {
  absl::StatusOr<int64_t> CountSteps() const;
  // The reply gets the last good state, even if it fails.
  absl::Status Run(api::Reply& reply) const;

  const api::Fit& call;
  std::string name;
  proto::SavedModel model;
  Session& session;
  Channel& channel;
  Folders& folders;
  std::shared_ptr<watch::Journal> journal;
  std::string page;  // Its URL, if it is served.

 private:
  absl::StatusOr<FitRequest> MakeRequest() const;
  absl::StatusOr<proto::Decisions> AskClient(const Pause& pause) const;
  absl::StatusOr<api::State> HandOver(const FitRecord& record) const;
  absl::Status WriteOutput(const FitRecord& record) const;
};

}  // namespace podring::live
