#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "proto/control.pb.h"

namespace podring {

// The best instruction set of this CPU, capped by PODRING_MAX_ISA (avx512, avx2 or portable).
absl::StatusOr<proto::Isa> BestIsa();

// Holds oneDNN, LibTorch and MKL to `isa`. They read it once, so call this before any of them runs.
void PinLibraries(proto::Isa isa);

// Whether the CPU has AVX-512 BF16 or AMX, and the pinned instruction set allows them.
bool MultipliesBf16();

// As the CPU names itself. Empty if it does not.
std::string CpuModel();

std::string OneDnnVersion();

}  // namespace podring
