#pragma once

#include <optional>
#include <string_view>

#include "proto/checkpoint.pb.h"

namespace podring {

// What differs between two splits, as far as their checksums tell: "labels" or "values".
inline std::optional<std::string_view> DifferingPart(const proto::SplitChecksums& a,
                                                     const proto::SplitChecksums& b) {
  if (a.has_labels() && b.has_labels() && a.labels() != b.labels()) return "labels";
  // The rest only stand in for this one. Images may be compressed anew and stay the same.
  const bool differ =
      a.has_values() && b.has_values()
          ? a.values() != b.values()
          : (a.has_spread() && b.has_spread() && a.spread() != b.spread()) ||
                (a.has_prepared() && b.has_prepared() && a.prepared() != b.prepared()) ||
                (a.has_file_sizes() && b.has_file_sizes() && a.file_sizes() != b.file_sizes());
  if (differ) return "values";
  return std::nullopt;
}

}  // namespace podring
