#include "k8s/api/syntax.h"

#include <absl/strings/ascii.h>
#include <absl/strings/charset.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/text/quoted.h"

namespace podring::k8s {
namespace {

constexpr size_t kMaxLabel = 63;
constexpr size_t kMaxName = 253;
constexpr absl::CharSet kDnsLetters =
    absl::CharSet::AsciiLowercase() | absl::CharSet::AsciiDigits() | absl::CharSet("-");
constexpr absl::CharSet kKeyLetters = absl::CharSet::AsciiAlphanumerics() | absl::CharSet("-_.");

bool IsMadeOf(std::string_view text, const absl::CharSet& letters, size_t max_size) {
  return !text.empty() && text.size() <= max_size &&
         std::ranges::all_of(text, [&](char letter) { return letters.contains(letter); });
}

bool IsWord(std::string_view text, const absl::CharSet& letters, size_t max_size) {
  return IsMadeOf(text, letters, max_size) && absl::ascii_isalnum(text.front()) &&
         absl::ascii_isalnum(text.back());
}

bool IsSubdomain(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, '.');
  return text.size() <= kMaxName && std::ranges::all_of(parts, [](std::string_view part) {
           return IsWord(part, kDnsLetters, kMaxName);
         });
}

absl::Status Require(bool valid, std::string_view what, std::string_view text,
                     std::string_view rule) {
  if (valid) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(what, " must be ", rule, ", not ", Quoted(text)));
}

}  // namespace

absl::Status CheckDnsLabel(std::string_view what, std::string_view text) {
  return Require(IsWord(text, kDnsLetters, kMaxLabel), what, text,
                 "1 to 63 lower-case letters and digits, with '-' only inside");
}

absl::Status CheckObjectName(std::string_view what, std::string_view text) {
  return Require(IsSubdomain(text), what, text,
                 "1 to 253 lower-case letters and digits, with '-' and '.' only inside");
}

absl::Status CheckQualifiedKey(std::string_view what, std::string_view text) {
  const size_t slash = text.find('/');
  const bool valid = slash == text.npos
                         ? IsWord(text, kKeyLetters, kMaxLabel)
                         : IsSubdomain(text.substr(0, slash)) &&
                               IsWord(text.substr(slash + 1), kKeyLetters, kMaxLabel);
  return Require(valid, what, text,
                 "an optional lower-case DOMAIN/ and 1 to 63 letters and digits, with '-', '_' and "
                 "'.' only inside");
}

absl::Status CheckLabelValue(std::string_view what, std::string_view text) {
  return Require(text.empty() || IsWord(text, kKeyLetters, kMaxLabel), what, text,
                 "up to 63 letters and digits, with '-', '_' and '.' only inside");
}

absl::Status CheckVariableName(std::string_view what, std::string_view text) {
  return Require(IsMadeOf(text, kKeyLetters, kMaxName) && !absl::ascii_isdigit(text.front()), what,
                 text, "letters, digits, '_', '-' and '.', with no digit first");
}

absl::Status CheckSecretKey(std::string_view what, std::string_view text) {
  return Require(IsMadeOf(text, kKeyLetters, kMaxName), what, text,
                 "letters, digits, '_', '-' and '.'");
}

absl::Status CheckQuantity(std::string_view what, std::string_view text) {
  return Require(ParseQuantity(text).has_value(), what, text,
                 "a Kubernetes quantity such as 2, 500m or 4Gi");
}

std::optional<double> ParseQuantity(std::string_view text) {
  constexpr std::string_view kPrefixes = "kMGTPE";
  constexpr std::string_view kBinaryPrefixes = "KMGTPE";
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string_view unit = text.substr(digits);
  double number = 0;
  if (!absl::SimpleAtod(text.substr(0, digits), &number)) return std::nullopt;
  if (unit.empty()) return number;
  if (unit == "m") return number / 1000;
  // An exponent, as in 129e6.
  if (int exponent = 0;
      absl::ascii_tolower(unit[0]) == 'e' && absl::SimpleAtoi(unit.substr(1), &exponent))
    return number * std::pow(10.0, exponent);
  const bool binary = unit.substr(1) == "i";
  const size_t power = (binary ? kBinaryPrefixes : kPrefixes).find(unit[0]);
  if (power == std::string_view::npos || (!binary && unit.size() > 1)) return std::nullopt;
  return number * std::pow(binary ? 1024.0 : 1000.0, power + 1);
}

}  // namespace podring::k8s
