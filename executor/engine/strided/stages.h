// Strided stages: for sequences and photos, whose features fill the vector lanes.
//
//   calls > lowering/: a program of ops on views > schedule.h: stages > places.h: memory
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "executor/engine/stage.h"
#include "proto/job.pb.h"

namespace podring::strided {

enum class Fit : uint8_t { kNone, kLight, kHeavy };

// Such a result is held as floats, and so may be read only within its own run of calls.
bool HoldsIntegers(const proto::Value& value);

// Whether they can compute these calls, and whether those have products to make it worthwhile.
Fit FitOf(const Model& model, std::span<const int> calls);

// For calls that fit. The stages must run one after another, with nothing between them.
absl::StatusOr<std::vector<NamedStage>> MakeStages(const StageContext& context, proto::Isa isa,
                                                   bool bf16);

}  // namespace podring::strided
