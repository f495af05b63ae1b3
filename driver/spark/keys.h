#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace podring::spark {

// The key that was probably meant: the nearest one for any unknown spark.kubernetes.* key, and
// for other keys only a very near one. Nothing if Spark knows the key.
std::optional<std::string> SuggestKey(std::string_view key);

}  // namespace podring::spark
