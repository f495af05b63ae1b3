// Signs that a string of bytes holds something other than a pixel in each.
#pragma once

#include <string_view>

namespace podring {

// Such as "PNG", if the bytes are a file of that kind. Otherwise empty.
std::string_view FindEncoding(std::string_view bytes);

// Whether every fourth byte, and only that, is the top of a float of an everyday size.
bool LooksLikeFloats(std::string_view bytes);

}  // namespace podring
