#include "data/formats/numpy/npy_header.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <optional>
#include <utility>
#include <vector>

#include "common/text/quoted.h"

namespace podring {
namespace {

using storage::BadFile;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kAlignment = 64;
constexpr int64_t kMaxDictionaryBytes = 1 << 20;
constexpr size_t kMaxRank = 64;  // As in NumPy.

struct Dictionary {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<int64_t>> shape;
  bool structured = false;  // If so, parsing stopped there.
};

// Reads the few kinds of Python literal that a header has.
class DictionaryParser {
 public:
  explicit DictionaryParser(std::string_view text) : rest_(text) {}

  std::optional<Dictionary> Parse() {
    if (!Take("{")) return std::nullopt;
    Dictionary result;
    for (bool more = true; !Take("}"); more = Take(",")) {
      const std::optional<std::string_view> key = String();
      if (!more || !key || !Take(":")) return std::nullopt;
      if (key == "descr" && Take("[")) return Dictionary{.structured = true};
      if (!Value(*key, result)) return std::nullopt;
    }
    const bool whole = result.descr && result.fortran_order.has_value() && result.shape;
    if (!whole || !absl::StripAsciiWhitespace(rest_).empty()) return std::nullopt;
    return result;
  }

 private:
  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::optional<std::string_view> Until(char closer) {
    const size_t end = rest_.find(closer);
    if (end == std::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  std::optional<std::string_view> String() {
    if (Take("'")) return Until('\'');
    return Take("\"") ? Until('"') : std::nullopt;
  }

  std::optional<bool> Boolean() {
    if (Take("True")) return true;
    if (Take("False")) return false;
    return std::nullopt;
  }

  std::optional<std::vector<int64_t>> Sizes() {
    const std::optional<std::string_view> items = Take("(") ? Until(')') : std::nullopt;
    if (!items) return std::nullopt;
    std::vector<std::string_view> words = absl::StrSplit(*items, ',');
    if (absl::StripAsciiWhitespace(words.back()).empty()) words.pop_back();
    if (words.size() > kMaxRank) return std::nullopt;
    std::vector<int64_t> sizes(words.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      // Python 2 marked its long integers.
      const std::string_view digits = absl::StripSuffix(words[i], "L");
      if (!absl::SimpleAtoi(digits, &sizes[i]) || sizes[i] < 0) return std::nullopt;
    }
    return sizes;
  }

  bool Value(std::string_view key, Dictionary& into) {
    if (key == "descr") return (into.descr = String()).has_value();
    if (key == "fortran_order") return (into.fortran_order = Boolean()).has_value();
    return key == "shape" && (into.shape = Sizes()).has_value();
  }

  std::string_view rest_;
};

absl::StatusOr<NumberType> ParseType(const std::string& uri, std::string_view descr) {
  using enum NumberType::Kind;
  std::string_view code = descr;
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code == "b1") return NumberType{};
  if (code.size() == 2 && code.find_first_of("1248", 1) == 1) {
    const auto type = [&](NumberType::Kind kind) {
      return NumberType{.kind = kind, .bytes = code[1] - '0', .big_endian = big_endian};
    };
    if (code[0] == 'u') return type(kUnsigned);
    if (code[0] == 'i') return type(kSigned);
    if (code[0] == 'f' && code != "f1") return type(kFloat);
  }
  if (code.starts_with('O')) {
    return BadFile(uri,
                   "holds pickled Python objects, not numbers; save an array of numbers, "
                   "made with np.stack or astype");
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    return BadFile(uri,
                   "holds text, not numbers; convert it with astype, or number the classes "
                   "with np.unique(labels, return_inverse=True)");
  }
  return BadFile(uri, absl::StrCat("holds values of type ", Quoted(descr),
                                   ", which cannot be read; convert it with astype(np.float32)"));
}

absl::StatusOr<std::string> ReadText(const std::string& uri, ByteReader& reader, size_t size) {
  std::vector<uint8_t> bytes(size);
  ABSL_RETURN_IF_ERROR(ReadHeaderBytes(uri, reader, bytes));
  return std::string(bytes.begin(), bytes.end());
}

}  // namespace

absl::StatusOr<ArrayHeader> ReadNpyHeader(const std::string& uri, ByteReader& reader) {
  ABSL_ASSIGN_OR_RETURN(const std::string start, ReadText(uri, reader, kMagic.size() + 2));
  if (!start.starts_with(kMagic)) {
    return BadFile(uri, "does not start as a .npy file does; write it with np.save");
  }
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) {
    return BadFile(uri, absl::StrCat("is in version ", version,
                                     " of the .npy format, not 1 to 3; save it again"));
  }
  std::vector<uint8_t> length_bytes(version == 1 ? 2 : 4);
  ABSL_RETURN_IF_ERROR(ReadHeaderBytes(uri, reader, length_bytes));
  int64_t length = 0;
  for (size_t i = 0; i < length_bytes.size(); ++i) length |= int64_t{length_bytes[i]} << 8 * i;
  if (length > kMaxDictionaryBytes) {
    return BadFile(uri, absl::StrCat("has a corrupt header of ", length, " bytes; save it again"));
  }

  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(uri, reader, length));
  const std::optional<Dictionary> dictionary = DictionaryParser(text).Parse();
  if (!dictionary) {
    return BadFile(uri, absl::StrCat("has the corrupt header ",
                                     Quoted(absl::StripAsciiWhitespace(text)), "; save it again"));
  }
  if (dictionary->structured) {
    return BadFile(uri,
                   "is a structured array; convert it with "
                   "numpy.lib.recfunctions.structured_to_unstructured");
  }
  ABSL_ASSIGN_OR_RETURN(const NumberType type, ParseType(uri, *dictionary->descr));
  if (dictionary->shape->empty()) {
    return BadFile(uri, "holds a single number; save an array with a row for each sample");
  }
  return ArrayHeader{.type = type,
                     .dims = *dictionary->shape,
                     .fortran_order = *dictionary->fortran_order,
                     .size = std::ssize(start) + std::ssize(length_bytes) + length};
}

std::string NpyHeader(std::string_view type, std::span<const int64_t> dims) {
  const char* quote = type.starts_with('[') ? "" : "'";  // Records have a list of fields.
  std::string text =
      absl::StrCat("{'descr': ", quote, type, quote, ", 'fortran_order': False, 'shape': (",
                   absl::StrJoin(dims, ", "), dims.size() == 1 ? "," : "", "), }");
  constexpr int64_t kStartBytes = kMagic.size() + 4;
  text.resize(RoundUp(kStartBytes + std::ssize(text) + 1, kAlignment) - kStartBytes, ' ');
  text.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(text.size()),
                                          static_cast<char>(text.size() >> 8)};
  return absl::StrCat(kMagic, version_and_length, text);
}

}  // namespace podring
