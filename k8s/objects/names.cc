#include "k8s/objects/names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <cstdint>
#include <random>

namespace podring::k8s {
namespace {

// Of 63 characters, the id takes 9, "-driver" 7, and the suffix that a Job gives its pod 6.
constexpr size_t kMaxStem = 41;

std::string Stem(std::string_view given) {
  std::string stem;
  for (const char c : given) {
    if (absl::ascii_isalnum(c)) {
      stem += absl::ascii_tolower(c);
    } else if (!stem.empty() && stem.back() != '-') {
      stem += '-';
    }
  }
  if (stem.empty() || !absl::ascii_isalpha(stem.front())) stem.insert(0, "podring-");
  if (stem.size() > kMaxStem) stem.resize(kMaxStem);
  if (stem.back() == '-') stem.pop_back();
  return stem;
}

}  // namespace

JobName JobName::New(std::string_view given) {
  return {.given = std::string(given),
          .id = absl::StrCat(Stem(given), "-", absl::Hex(std::random_device()(), absl::kZeroPad8))};
}

JobName JobName::NewAttempt() const {
  // A Job's name has at most 63 characters, and so has a label such as Kueue's ATTEMPT-2.
  constexpr size_t kMaxPrefix = 50;
  std::string prefix = id.substr(0, kMaxPrefix);
  while (prefix.ends_with('.') || prefix.ends_with('-')) prefix.pop_back();
  const uint32_t suffix = std::random_device()() % 0x100000;
  return {.given = given,
          .id = id,
          .attempt = absl::StrCat(prefix, "-", absl::Hex(suffix, absl::kZeroPad5))};
}

std::string ExecutorsWith(std::string_view label, std::string_view value) {
  return absl::StrCat(label, "=", value, ",", kRoleLabel, "=executor");
}

}  // namespace podring::k8s
