#include "driver/spark/properties.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <utf8_validity.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "k8s/api/small_file.h"

namespace podring::spark {
namespace {

constexpr size_t kMaxProperties = 2000;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kBlanks = " \t\f";

std::string_view SkipBlanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

bool Continues(std::string_view line) {
  const size_t backslashes = line.size() - (line.find_last_not_of('\\') + 1);
  return backslashes % 2 == 1;
}

// \uXXXX, which is a UTF-16 code unit.
std::optional<uint32_t> ConsumeUnit(std::string_view& text) {
  uint32_t unit = 0;
  if (!absl::ConsumePrefix(&text, "\\u") || text.size() < 4 ||
      !std::ranges::all_of(text.substr(0, 4), absl::ascii_isxdigit) ||
      !absl::SimpleHexAtoi(text.substr(0, 4), &unit)) {
    return std::nullopt;
  }
  text.remove_prefix(4);
  return unit;
}

absl::StatusOr<std::string> ConsumeUnicode(std::string_view& text) {
  std::optional<uint32_t> code = ConsumeUnit(text);
  if (code >= 0xD800U && code < 0xDC00U) {
    const std::optional<uint32_t> low = ConsumeUnit(text);
    if (low >= 0xDC00U && low < 0xE000U) {
      code = 0x10000 + (*code - 0xD800) * 0x400 + (*low - 0xDC00);
    }
  }
  // CUnescape encodes it as UTF-8, and refuses half a pair.
  std::string letter;
  if (code.has_value() && absl::CUnescape(absl::StrFormat("\\U%08x", *code), &letter)) {
    return letter;
  }
  return absl::InvalidArgumentError(R"(malformed \uXXXX; write a backslash as \\)");
}

// Up to the first of `stops` that is not escaped.
absl::StatusOr<std::string> ConsumeText(std::string_view& text, std::string_view stops) {
  std::string result;
  while (!text.empty() && !absl::StrContains(stops, text.front())) {
    if (text.starts_with("\\u")) {
      ABSL_ASSIGN_OR_RETURN(const std::string letter, ConsumeUnicode(text));
      result += letter;
    } else if (text.size() > 1 && text.front() == '\\') {
      const size_t control = std::string_view("tnrf").find(text[1]);
      result += control == text.npos ? text[1] : "\t\n\r\f"[control];
      text.remove_prefix(2);
    } else {
      result += text.front();
      text.remove_prefix(1);
    }
  }
  return result;
}

absl::Status ParseEntry(std::string_view entry, Properties& properties) {
  if (!utf8_range::IsStructurallyValid(entry)) {
    return absl::InvalidArgumentError("not UTF-8; save the file as UTF-8");
  }
  ABSL_ASSIGN_OR_RETURN(const std::string key, ConsumeText(entry, "=: \t\f"));
  entry = SkipBlanks(entry);
  if (entry.starts_with('=') || entry.starts_with(':')) entry.remove_prefix(1);
  ABSL_ASSIGN_OR_RETURN(const std::string value, ConsumeText(entry, ""));
  properties[key] = absl::StripAsciiWhitespace(value);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Properties> ParseProperties(std::string_view text) {
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError("UTF-16 or binary; save the file as UTF-8");
  }
  const std::vector<std::string> lines =
      absl::StrSplit(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}), '\n');
  Properties properties;
  for (size_t next = 0; next < lines.size();) {
    const size_t number = next + 1;
    // Files that were joined have a mark on later lines too.
    std::string_view line = SkipBlanks(absl::StripPrefix(lines[next++], kByteOrderMark));
    if (line.empty() || line.starts_with('#') || line.starts_with('!')) continue;
    std::string entry;
    while (Continues(line)) {
      entry += line.substr(0, line.size() - 1);
      line = next < lines.size() ? SkipBlanks(lines[next++]) : "";
    }
    entry += line;
    if (entry.empty()) continue;
    if (const absl::Status status = ParseEntry(entry, properties); !status.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("line ", number, ": ", status.message()));
    }
    if (properties.size() > kMaxProperties) {
      return absl::InvalidArgumentError(
          absl::StrCat("more than ", kMaxProperties, " properties; check the path"));
    }
  }
  return properties;
}

absl::StatusOr<Properties> ReadPropertiesFile(const std::string& path) {
  const auto refuse = [](std::string_view cause) {
    return absl::InvalidArgumentError(absl::StrCat("properties file ", cause));
  };
  const absl::StatusOr<std::string> text = k8s::ReadSmallFile(path);
  if (!text.ok()) return refuse(text.status().message());
  absl::StatusOr<Properties> properties = ParseProperties(*text);
  if (!properties.ok()) return refuse(absl::StrCat(path, ": ", properties.status().message()));
  return properties;
}

}  // namespace podring::spark
