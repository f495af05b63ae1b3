#include "executor/engine/isa.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <dnnl.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace podring {
namespace {

proto::Isa CpuIsa() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4")) return proto::AVX512;
  if (__builtin_cpu_supports("x86-64-v3")) return proto::AVX2;
#endif
  return proto::PORTABLE;
}

}  // namespace

absl::StatusOr<proto::Isa> BestIsa() {
  const char* name = std::getenv("PODRING_MAX_ISA");
  if (name == nullptr || *name == '\0') return CpuIsa();
  proto::Isa cap = proto::PORTABLE;
  if (!proto::Isa_Parse(absl::AsciiStrToUpper(name), &cap)) {
    return absl::InvalidArgumentError(
        absl::StrCat("PODRING_MAX_ISA is '", name, "'; set it to avx512, avx2 or portable"));
  }
  return std::min(cap, CpuIsa());
}

std::string CpuModel() {
  std::array<unsigned, 13> words{};  // The last ends the text.
#ifdef __x86_64__
  constexpr unsigned kFirstBrandLeaf = 0x80000002;
  for (size_t i = 0; i < 12; i += 4) {
    __get_cpuid(kFirstBrandLeaf + i / 4, &words[i], &words[i + 1], &words[i + 2], &words[i + 3]);
  }
#endif
  return std::string(absl::StripAsciiWhitespace(reinterpret_cast<const char*>(words.data())));
}

std::string OneDnnVersion() {
  const dnnl_version_t& version = *dnnl_version();
  return absl::StrCat(version.major, ".", version.minor, ".", version.patch);
}

bool MultipliesBf16() {
  constexpr dnnl_cpu_isa_t kLeast = dnnl_cpu_isa_avx512_core_bf16;
  return (dnnl_get_effective_cpu_isa() & kLeast) == kLeast;
}

void PinLibraries(proto::Isa isa) {
  struct Names {
    const char* onednn;
    const char* aten;
    const char* mkl;
  };
  constexpr std::array<Names, proto::Isa_ARRAYSIZE> kNames = {{
      {.onednn = "SSE41", .aten = "default", .mkl = "SSE4_2"},
      {.onednn = "AVX2", .aten = "avx2", .mkl = "AVX2"},
      {.onednn = "AVX512_CORE", .aten = "avx512", .mkl = "AVX512"},
  }};
  // The wider sets add only bf16, which just podring's own copy of oneDNN is asked for.
  if (isa == proto::AVX512) dnnl_set_max_cpu_isa(dnnl_cpu_isa_avx512_core_amx);
  // The environment is the one way to reach the copy of oneDNN inside LibTorch.
  setenv("ONEDNN_MAX_CPU_ISA", kNames[isa].onednn, 1);
  setenv("ATEN_CPU_CAPABILITY", kNames[isa].aten, 1);
  setenv("MKL_ENABLE_INSTRUCTIONS", kNames[isa].mkl, 1);
  setenv("MKL_NUM_THREADS", "1", 1);
}

}  // namespace podring
