#include "k8s/objects/names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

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

std::string JobName::executor_selector() const {
  return absl::StrCat(kJobLabel, "=", id, ",", kRoleLabel, "=executor");
}

}  // namespace podring::k8s
