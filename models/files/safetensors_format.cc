#include "models/files/safetensors_format.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <stdexcept>
#include <utility>

#include "common/os/spool.h"
#include "common/range.h"

namespace podring::safetensors {
namespace {

using Json = nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";
constexpr int64_t kAlignment = 8;

// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
// Bounds the parser's time and memory. A tensor takes up to 17, so this is some 4,000 tensors.
constexpr int kMaxHeaderTokens = 1 << 16;
// The header, a tensor's entry, its shape.
constexpr int kMaxNesting = 3;
constexpr size_t kMaxRank = 16;
constexpr size_t kMaxQuotedBytes = 100;

absl::Status Corrupt(std::string_view cause) {
  return absl::InvalidArgumentError(
      absl::StrCat("is not a valid safetensors file: ", cause, "; save or copy it again"));
}

absl::StatusOr<std::string> HeaderText(const absl::Cord& bytes) {
  uint64_t size = 0;
  if (bytes.size() < sizeof size) return Corrupt("it is truncated before its header");
  CopyBytes(bytes.Subcord(0, sizeof size), &size);
  if (size > kMaxHeaderBytes) {
    // Only here, since a true header length may start with the same bytes.
    if (bytes.StartsWith("PK\x03\x04") || bytes.StartsWith("\x80")) {
      return absl::InvalidArgumentError(
          "is a zip or a pickle, as torch.save writes, not a safetensors file; write it with "
          "safetensors.torch.save_file(model.state_dict(), path)");
    }
    return Corrupt(absl::StrCat("it claims a header of ", size, " bytes"));
  }
  if (size > bytes.size() - sizeof size) return Corrupt("it is truncated within its header");
  return std::string(bytes.Subcord(sizeof size, size));
}

// Stops the JSON parser at what it would otherwise take: repeated keys, and any depth or length.
class HeaderGuard {
 public:
  bool operator()(int depth, Json::parse_event_t event, const Json& parsed) {
    using Event = Json::parse_event_t;
    if (++tokens_ > kMaxHeaderTokens) throw std::runtime_error("its header has too many entries");
    if (event == Event::object_start || event == Event::array_start) {
      if (depth >= kMaxNesting) throw std::runtime_error("its header is nested too deeply");
      keys_[depth].clear();
    } else if (event == Event::key) {
      const auto& key = parsed.get_ref<const std::string&>();
      if (!keys_[depth - 1].insert(key).second) {
        throw std::runtime_error(absl::StrCat("its header repeats ", Quote(key)));
      }
    }
    return true;
  }

 private:
  int tokens_ = 0;
  std::array<std::set<std::string>, kMaxNesting> keys_;  // Of the open object at each depth.
};

absl::StatusOr<Json> ParseHeader(std::string_view text) {
  try {
    Json header = Json::parse(text, HeaderGuard());
    if (header.is_object()) return header;
    return Corrupt("its header is not a JSON object");
  } catch (const Json::exception&) {
    return Corrupt("its header is not JSON");
  } catch (const std::runtime_error& error) {
    return Corrupt(error.what());
  }
}

bool IsSize(const Json& value) {
  return value.is_number_unsigned() && value.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
}

bool IsSizeList(const Json& list, size_t min_length, size_t max_length) {
  return list.is_array() && list.size() >= min_length && list.size() <= max_length &&
         std::all_of(list.begin(), list.end(), IsSize);
}

using Extents = std::vector<std::array<size_t, 2>>;

// Adds the tensor's offsets to `extents`.
absl::StatusOr<Tensor> ParseTensor(const std::string& name, const Json& entry,
                                   const absl::Cord& data, Extents& extents) {
  if (!entry.is_object() || !entry.value("dtype", Json()).is_string() ||
      !IsSizeList(entry.value("shape", Json()), 0, kMaxRank) ||
      !IsSizeList(entry.value("data_offsets", Json()), 2, 2)) {
    return Corrupt(absl::StrCat("tensor ", Quote(name), " lacks a dtype, a shape or its offsets"));
  }
  const auto [begin, end] =
      extents.emplace_back(entry["data_offsets"].get<std::array<size_t, 2>>());
  if (begin > end) return Corrupt(absl::StrCat("tensor ", Quote(name), " has reversed offsets"));
  if (end > data.size()) {
    return Corrupt(absl::StrCat("it is truncated before the end of tensor ", Quote(name)));
  }
  return Tensor{.dtype = entry["dtype"].get<std::string>(),
                .shape = entry["shape"].get<std::vector<int64_t>>(),
                .data = data.Subcord(begin, end - begin)};
}

absl::Status CheckCoverage(Extents extents, size_t size) {
  std::ranges::sort(extents);
  size_t covered = 0;
  for (const auto& [begin, end] : extents) {
    if (begin != covered) return Corrupt("its offsets overlap or leave a gap");
    covered = end;
  }
  return covered == size ? absl::OkStatus() : Corrupt("it has bytes after its last tensor");
}

}  // namespace

absl::StatusOr<File> Parse(const absl::Cord& bytes) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, HeaderText(bytes));
  ABSL_ASSIGN_OR_RETURN(const Json header, ParseHeader(text));
  const absl::Cord data = bytes.Subcord(sizeof(uint64_t) + text.size(), bytes.size());
  Extents extents;
  File file;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != kMetadataKey) {
      ABSL_ASSIGN_OR_RETURN(file.tensors[name], ParseTensor(name, entry, data, extents));
    } else if (entry.is_object() && std::ranges::all_of(entry, &Json::is_string)) {
      entry.get_to(file.metadata);
    } else if (!entry.is_null()) {
      return Corrupt("its metadata is not all strings");
    }
  }
  ABSL_RETURN_IF_ERROR(CheckCoverage(std::move(extents), data.size()));
  return file;
}

absl::Cord Serialize(const File& file) {
  // Readers may map the file, so values must be aligned. Putting first the tensors whose sizes have
  // the most factors of two does that for every dtype.
  std::vector<const Tensors::value_type*> order;
  for (const auto& entry : file.tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(), [](const Tensors::value_type* entry) {
    return std::gcd(std::ssize(entry->second.data), kAlignment);
  });

  Json header = {{kMetadataKey, file.metadata}};
  size_t data_size = 0;
  for (const Tensors::value_type* entry : order) {
    const auto& [name, tensor] = *entry;
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {data_size, data_size + tensor.data.size()}}};
    data_size += tensor.data.size();
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize(RoundUp(std::ssize(text), kAlignment), ' ');

  const uint64_t text_size = text.size();
  absl::Cord bytes(std::string_view(reinterpret_cast<const char*>(&text_size), sizeof text_size));
  bytes.Append(text);
  for (const Tensors::value_type* entry : order) bytes.Append(entry->second.data);
  return bytes;
}

std::string Quote(std::string_view text) {
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kMaxQuotedBytes)),
                      text.size() > kMaxQuotedBytes ? "...'" : "'");
}

}  // namespace podring::safetensors
