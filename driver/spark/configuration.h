// Spark's properties from all their sources, and a record of which of them had an effect.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "driver/spark/options.h"
#include "driver/spark/properties.h"

namespace podring::spark {

// Nothing if it is unset or empty.
std::optional<std::string> Variable(const char* name);

// The Take methods give nothing for a key that is unset or has a bad value, and status() keeps the
// first bad value. A key that is never taken has no effect.
class Configuration {
 public:
  // A flag goes over --conf, that over the properties files, and those over the environment.
  static absl::StatusOr<Configuration> Load(const Options& options);

  // An empty value is most likely an unset shell variable, so it is a bad one.
  std::optional<std::string> TakeText(std::string_view key);
  std::optional<bool> TakeSwitch(std::string_view key);
  std::optional<int> TakeWhole(std::string_view key, int least,
                               int most = std::numeric_limits<int>::max());
  std::vector<std::string> TakeList(std::string_view key);
  Properties TakeAll(std::string_view prefix);  // By the rest of the key.

  // `parse` gives an optional, and `expected` completes "KEY needs ...".
  template <typename Parse>
  auto Take(std::string_view key, std::string_view expected, const Parse& parse) {
    const std::optional<std::string> text = TakeText(key);
    auto value = text.has_value() ? parse(*text) : std::nullopt;
    if (text.has_value() && !value.has_value()) RefuseValue(key, expected);
    return value;
  }

  // These two take nothing.
  std::optional<std::string> Peek(std::string_view key) const;
  std::vector<std::string> Keys(std::string_view prefix) const;

  // Undoes a Take.
  void Leave(std::string_view key);

  // The message is the key as the user gave it, then `complaint`.
  void Refuse(std::string_view key, std::string_view complaint);
  void RefuseValue(std::string_view key, std::string_view expected);
  const absl::Status& status() const { return status_; }

  // Of the keys never taken. `also_ignored` joins the list of what has no effect.
  std::vector<std::string> Warnings(std::vector<std::string> also_ignored) const;
  // A line for each property, without secrets.
  std::vector<std::string> Describe() const;

 private:
  struct Entry {
    std::string value;
    std::string spelling;  // The key, or the flag or variable that stood for it.
    bool from_environment = false;
    bool taken = false;
  };

  absl::Status Add(const Properties& properties);

  std::map<std::string, Entry, std::less<>> entries_;
  absl::Status status_;
};

}  // namespace podring::spark
