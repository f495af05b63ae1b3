#include "driver/cli/flags/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "common/text/quoted.h"

namespace podring {
namespace {

// Binary units, as in Spark.
absl::StatusOr<int64_t> ParseSize(const std::string& text) {
  absl::Status malformed = Needs("a size such as 512m or 2g", text);
  const std::string lower = absl::AsciiStrToLower(text);
  std::string_view size = absl::StripSuffix(absl::StripSuffix(lower, "b"), "i");
  const size_t unit = size.empty() ? size.npos : std::string_view("kmgt").find(size.back());
  if (unit == size.npos) return malformed;
  size.remove_suffix(1);
  const int64_t scale = int64_t{1} << (10 * (unit + 1));
  int64_t count = 0;
  if (!absl::SimpleAtoi(size, &count) || count < 0 ||
      count > std::numeric_limits<int64_t>::max() / scale) {
    return malformed;
  }
  return count * scale;
}

}  // namespace

absl::Status Needs(std::string_view expected, std::string_view text) {
  return absl::InvalidArgumentError(absl::StrCat(" needs ", expected, ", not ", Quoted(text)));
}

// An empty value is most likely an unset shell variable, so it does not stand for the default.
Syntax<std::string> Text(std::string placeholder) {
  return {std::move(placeholder), [](const std::string& text) -> absl::StatusOr<std::string> {
            if (text.empty()) return Needs("a value", text);
            return text;
          }};
}

Syntax<std::string> AnyText() {
  return {"VALUE", [](const std::string& text) { return text; }};
}

Syntax<double> Real() {
  return {"X", [](const std::string& text) -> absl::StatusOr<double> {
            double value = 0;
            if (absl::SimpleAtod(text, &value)) return value;
            return Needs("a number", text);
          }};
}

Syntax<int64_t> Size() { return {"SIZE", ParseSize}; }

Syntax<absl::Duration> Duration() {
  return {"TIME", [](const std::string& text) -> absl::StatusOr<absl::Duration> {
            absl::Duration value;
            if (absl::ParseDuration(text, &value) && value >= absl::Seconds(1) &&
                value <= absl::Hours(1000))
              return value;
            return Needs("a time from 1s to 1000h, such as 90s or 10m", text);
          }};
}

CLI::Option* AddRawFlag(CLI::App& app, const std::string& name, const std::string& placeholder,
                        std::function<absl::Status(const std::string&)> take,
                        const std::string& help) {
  const std::string last_name = name.substr(name.rfind(',') + 1);
  const auto take_all = [last_name, take = std::move(take)](const CLI::results_t& values) {
    for (const std::string& text : values) {
      const absl::Status taken = take(text);
      if (!taken.ok()) throw CLI::ValidationError(absl::StrCat(last_name, taken.message()));
    }
    return true;
  };
  return app.add_option(name, CLI::callback_t(take_all), help)->type_name(placeholder);
}

void Repeatable(CLI::Option* flag) { flag->take_all(); }

std::string WithDefault(std::string_view help, const absl::AlphaNum& value) {
  return absl::StrCat(help, " (default: ", value, ")");
}

}  // namespace podring
