// The gradient of one row of an embedding table is a 64-bit key in two floats, and then its values.
#pragma once

namespace podring {

inline constexpr int kRowKeyFloats = 2;
inline constexpr int kRowBits = 40;  // The rest of a key is the table's index.

}  // namespace podring
