// Which checkpoint, if any, a job goes on from.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "driver/job/binding.h"
#include "proto/control.pb.h"

namespace podring {

// Without the instruction set.
proto::JobIdentity IdentityOf(const proto::JobSpec& spec, const BoundModel& model,
                              const proto::DataInfo& data);

// The furthest of those that this job could have written itself, with any number of replicas if
// the job's is 0. None if there are none at all. INVALID_ARGUMENT names a difference if there are
// only others.
//
// A job may be longer than the one that wrote them, where that changes none of the earlier steps.
absl::StatusOr<std::optional<proto::CheckpointHeader>> ChooseCheckpoint(
    const proto::Checkpoints& found, const proto::JobIdentity& job, const BoundModel& model,
    const std::string& dir);

}  // namespace podring
