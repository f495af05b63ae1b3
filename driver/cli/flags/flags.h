// Flags whose values are read strictly. CLI11's own conversions take "" for 0 and "010" for 8.
#pragma once

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace podring {

template <typename T>
struct Syntax {
  std::string placeholder;  // For --help.
  // An error's message follows the flag's name.
  std::function<absl::StatusOr<T>(const std::string&)> parse;
};

absl::Status Needs(std::string_view expected, std::string_view text);

Syntax<std::string> Text(std::string placeholder);
Syntax<std::string> AnyText();  // It may be empty.
Syntax<double> Real();
Syntax<int64_t> Size();
Syntax<absl::Duration> Duration();

template <typename T>
Syntax<T> Whole(T most = std::numeric_limits<T>::max()) {
  return {"N", [most](const std::string& text) -> absl::StatusOr<T> {
            T value = 0;
            if (absl::SimpleAtoi(text, &value) && value <= most) return value;
            return Needs(absl::StrCat("a whole number up to ", most), text);
          }};
}

template <typename T>
Syntax<T> OneOf(std::initializer_list<std::pair<std::string_view, T>> list) {
  const std::vector choices(list);
  const std::string names = absl::StrJoin(
      choices, "|", [](std::string* out, const auto& choice) { out->append(choice.first); });
  return {names, [=](const std::string& text) -> absl::StatusOr<T> {
            const auto choice = std::ranges::find_if(
                choices, [&](const auto& one) { return absl::EqualsIgnoreCase(one.first, text); });
            if (choice == choices.end()) return Needs(names, text);
            return choice->second;
          }};
}

template <typename T>
Syntax<std::pair<std::string, T>> Named(const Syntax<T>& syntax) {
  const std::string form = "NAME=" + syntax.placeholder;
  return {form, [=](const std::string& text) -> absl::StatusOr<std::pair<std::string, T>> {
            const size_t equals = text.find('=');
            // The text is not repeated, as it may be a secret.
            if (equals == 0 || equals == text.npos) {
              return absl::InvalidArgumentError(" needs " + form);
            }
            ABSL_ASSIGN_OR_RETURN(T value, syntax.parse(text.substr(equals + 1)));
            return std::pair(text.substr(0, equals), std::move(value));
          }};
}

// Hands each value of the flag to `take`, whose error refuses the command line.
CLI::Option* AddRawFlag(CLI::App& app, const std::string& name, const std::string& placeholder,
                        std::function<absl::Status(const std::string&)> take,
                        const std::string& help);

template <typename T, typename Take>
CLI::Option* AddAction(CLI::App& app, const std::string& name, const Syntax<T>& syntax,
                       const Take& take, const std::string& help) {
  const auto parse_and_take = [parse = syntax.parse, take](const std::string& text) {
    const absl::StatusOr<T> value = parse(text);
    if (value.ok()) take(*value);
    return value.status();
  };
  return AddRawFlag(app, name, syntax.placeholder, parse_and_take, help);
}

template <typename Target, typename T>
CLI::Option* AddFlag(CLI::App& app, const std::string& name, Target& target,
                     const Syntax<T>& syntax, const std::string& help) {
  return AddAction(app, name, syntax, [&target](const T& value) { target = value; }, help);
}

// Lets a flag be given any number of times.
void Repeatable(CLI::Option* flag);

std::string WithDefault(std::string_view help, const absl::AlphaNum& value);

}  // namespace podring
