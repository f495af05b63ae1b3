#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace podring::k8s {

using Json = nlohmann::json;

// The value down a path of keys, or null. The API server leaves out whatever is empty.
inline const Json& At(const Json& object, std::initializer_list<std::string_view> path) {
  static const Json absent;
  const Json* value = &object;
  for (const std::string_view key : path) {
    const auto member = value->find(key);
    if (member == value->end()) return absent;
    value = &*member;
  }
  return *value;
}

// Empty unless there is a string.
inline std::string TextAt(const Json& object, std::initializer_list<std::string_view> path) {
  const Json& value = At(object, path);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace podring::k8s
