#pragma once

#include "driver/watch/journal.h"
#include "models/graph/model.h"
#include "proto/control.pb.h"
#include "proto/job.pb.h"

namespace podring {

// For the job's page. `spec` has the settings that the job ended up with.
watch::JobFacts FactsOf(const proto::JobSpec& spec, const Model& model, const proto::DataInfo& data,
                        proto::Isa isa);

}  // namespace podring
