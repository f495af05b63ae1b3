#include "k8s/api/yaml.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <map>
#include <optional>
#include <sstream>
#include <utility>
#include <vector>

#include "common/text/one_of.h"
#include "k8s/api/small_file.h"

namespace podring::k8s {
namespace {

constexpr size_t kMaxDepth = 100;
constexpr int kMaxDocuments = 1000;
constexpr int kMaxBrackets = 100'000;
// A value weighs roughly its memory. Aliases multiply that.
constexpr size_t kValueWeight = 64;
constexpr size_t kMaxWeight = 32 << 20;

std::optional<bool> AsBoolean(std::string_view text) {
  if (IsOneOf(text, {"true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON"})) {
    return true;
  }
  if (IsOneOf(text, {"false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF"})) {
    return false;
  }
  return std::nullopt;
}

std::optional<Json> AsNumber(std::string text) {
  if (text.starts_with('_')) return std::nullopt;
  std::erase(text, '_');
  absl::AsciiStrToLower(&text);
  std::string_view magnitude = text;
  const bool negative = absl::ConsumePrefix(&magnitude, "-");
  if (!negative) absl::ConsumePrefix(&magnitude, "+");
  if (magnitude.find_first_of("0123456789.") != 0) return std::nullopt;

  std::string_view digits = magnitude;
  int base = 10;
  if (absl::ConsumePrefix(&digits, "0x")) {
    base = 16;
  } else if (absl::ConsumePrefix(&digits, "0b")) {
    base = 2;
  } else if (absl::ConsumePrefix(&digits, "0o") || digits.starts_with('0')) {
    base = 8;
  }
  const char* const end = text.data() + text.size();
  uint64_t integer = 0;
  if (const auto [stop, error] = std::from_chars(end - digits.size(), end, integer, base);
      error == std::errc() && stop == end) {
    if (!negative) return Json(integer);
    if (integer <= uint64_t{1} << 63) return Json(static_cast<int64_t>(-integer));
  }
  double real = 0;
  const auto [stop, error] = std::from_chars(end - magnitude.size(), end, real);
  if (error != std::errc() || stop != end) return std::nullopt;
  return Json(negative ? -real : real);
}

// What YAML 1.1 makes of a scalar without quotes.
Json ResolvePlain(const std::string& text) {
  if (const std::optional<bool> boolean = AsBoolean(text)) return *boolean;
  return AsNumber(text).value_or(text);
}

// Turns the parser's events into JSON. Like the parser, it throws at the first fault.
class JsonBuilder final : public YAML::EventHandler {
 public:
  explicit JsonBuilder(Scalars scalars) : resolves_(scalars == Scalars::kResolved) {}

  Json Take() { return std::move(document_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // The parser finds empty documents without end at a stray comma.
    if (++documents_ > kMaxDocuments) Refuse(mark, "not YAML; check the punctuation");
    anchors_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Add(Begin(mark, anchor, nullptr));
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) Refuse(mark, "an alias is inside its own anchor; move it out");
    Charge(mark, found->second.weight);
    CheckDepth(mark, found->second.height);
    Node copy = found->second;
    copy.mark = mark;
    copy.anchor = YAML::NullAnchor;
    Add(std::move(copy));
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    Node node = Begin(mark, anchor, text, text.size());
    try {
      node.value.dump();
    } catch (const Json::type_error&) {
      Refuse(mark, "not UTF-8; save the file as UTF-8");
    }
    std::string_view type = tag;
    absl::ConsumePrefix(&type, "tag:yaml.org,2002:");
    if (!IsOneOf(type, {"?", "!", "str", "int", "float", "bool"})) {
      Refuse(mark, "a tag is not supported; quote text that starts with !");
    }
    node.merges = type == "?" && text == "<<";
    if (resolves_ && type != "!" && type != "str" && !WantsKey()) node.value = ResolvePlain(text);
    Add(std::move(node));
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(Begin(mark, anchor, Json::array()));
  }
  void OnSequenceEnd() override { Close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(Begin(mark, anchor, Json::object()));
  }
  void OnMapEnd() override { Close(); }

 private:
  struct Node {
    Json value;
    YAML::Mark mark;
    YAML::anchor_t anchor = YAML::NullAnchor;
    size_t weight = 0;
    size_t height = 0;
    bool merges = false;  // It is the key <<.
  };

  struct Collection {
    Node node;
    std::optional<Node> key;          // Of a map, while it waits for the value.
    Json inherited = Json::object();  // From merge keys.
  };

  [[noreturn]] static void Refuse(const YAML::Mark& mark, const std::string& cause) {
    throw YAML::ParserException(mark, cause);
  }

  void Charge(const YAML::Mark& mark, size_t weight) {
    weight_ += weight;
    if (weight_ > kMaxWeight) Refuse(mark, "expands to more than 32 MiB; use fewer aliases");
  }

  void CheckDepth(const YAML::Mark& mark, size_t height) const {
    if (open_.size() + height > kMaxDepth) {
      Refuse(mark, absl::StrCat("nested more than ", kMaxDepth, " deep; flatten it"));
    }
  }

  bool WantsKey() const {
    return !open_.empty() && open_.back().node.value.is_object() && !open_.back().key;
  }

  Node Begin(const YAML::Mark& mark, YAML::anchor_t anchor, Json value, size_t bytes = 0) {
    Charge(mark, kValueWeight + bytes);
    return {
        .value = std::move(value), .mark = mark, .anchor = anchor, .weight = kValueWeight + bytes};
  }

  void Open(Node node) {
    node.height = 1;
    CheckDepth(node.mark, node.height);
    open_.push_back({.node = std::move(node)});
  }

  void Close() {
    Collection closed = std::move(open_.back());
    open_.pop_back();
    for (const auto& [key, value] : closed.inherited.items()) closed.node.value.emplace(key, value);
    Add(std::move(closed.node));
  }

  // The first map to give a key wins.
  static void Inherit(const Node& source, Json& inherited) {
    for (const Json& map : source.value.is_array() ? source.value : Json::array({source.value})) {
      if (!map.is_object()) Refuse(source.mark, "<< needs a map or a list of maps");
      for (const auto& [key, value] : map.items()) inherited.emplace(key, value);
    }
  }

  void Add(Node node) {
    if (node.anchor != YAML::NullAnchor) {
      Charge(node.mark, node.weight);
      anchors_[node.anchor] = node;
    }
    if (open_.empty()) {
      if (node.value.is_null()) return;
      if (!document_.is_null()) Refuse(node.mark, "a second document starts; keep one in a file");
      document_ = std::move(node.value);
      return;
    }
    Collection& parent = open_.back();
    parent.node.weight += node.weight;
    parent.node.height = std::max(parent.node.height, node.height + 1);
    if (parent.node.value.is_array()) {
      parent.node.value.push_back(std::move(node.value));
    } else if (!parent.key) {
      if (!node.value.is_string()) Refuse(node.mark, "a key is not text; quote it");
      parent.key = std::move(node);
    } else if (const Node key = *std::exchange(parent.key, std::nullopt); key.merges) {
      Inherit(node, parent.inherited);
    } else if (!parent.node.value.emplace(key.value.get<std::string>(), std::move(node.value))
                    .second) {
      Refuse(key.mark, "duplicate key; keep one of them");
    }
  }

  bool resolves_;
  Json document_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  size_t weight_ = 0;
  int documents_ = 0;
};

// yaml-cpp overlooks a quote that is never closed if only blank space ends the input, so this puts
// a comment there. Text with NUL bytes is UTF-16, which a single byte would spoil.
std::string EndInComment(std::string_view text) {
  const size_t last = text.find_last_not_of(" \t");
  if (last == text.npos || text[last] != '\n' || text.find('\0') != text.npos) {
    return std::string(text);
  }
  return absl::StrCat(text.substr(0, last + 1), "#");
}

// Names what cannot be seen in an editor, if it is on the faulty line or the one before.
std::string_view Hint(std::string_view text, int faulty_line) {
  int number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (number > faulty_line) break;
    if (++number < faulty_line) continue;
    absl::ConsumeSuffix(&line, "\r");
    if (absl::StrContains(line, '\t')) return "; use spaces in place of tabs";
    if (absl::StrContains(line, '\r')) return "; end the lines with LF, not CR alone";
    if (absl::StrContains(line, "\u00A0")) return "; replace the no-break spaces with plain ones";
    if (line.starts_with("```")) return "; remove the Markdown fence";
  }
  return "; check the indentation and the quotes";
}

// Whether no version of YAML could take `text` without quotes for anything else.
bool IsPlain(std::string_view text) {
  const auto ordinary = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_./=:@").find(c) != std::string_view::npos;
  };
  const std::string lower = absl::AsciiStrToLower(text);
  absl::ConsumePrefix(&text, "--");
  return !text.empty() && (absl::ascii_isalpha(text.front()) || text.front() == '/') &&
         text.back() != ':' && std::ranges::all_of(text, ordinary) && lower != "null" &&
         !AsBoolean(lower).has_value();
}

void EmitString(const std::string& text, YAML::Emitter& out) {
  if (!IsPlain(text)) out << YAML::DoubleQuoted;
  out << text;
}

void Emit(const Json& value, YAML::Emitter& out);

void EmitMap(const Json& map, YAML::Emitter& out) {
  static constexpr std::array<std::string_view, 5> kFirst = {"apiVersion", "kind", "metadata",
                                                             "name", "namespace"};
  std::vector<std::string> keys;
  for (const auto& member : map.items()) keys.push_back(member.key());
  std::ranges::stable_sort(keys, {},
                           [](const std::string& key) { return std::ranges::find(kFirst, key); });
  out << YAML::BeginMap;
  for (const std::string& key : keys) {
    // A key without "? " may have 1024 characters, and escapes take up to four for a byte.
    if (key.size() > 255) out << YAML::LongKey;
    EmitString(key, out);
    Emit(map[key], out);
  }
  out << YAML::EndMap;
}

void Emit(const Json& value, YAML::Emitter& out) {
  if (value.is_structured() && value.empty()) out << YAML::Flow;
  if (value.is_object()) {
    EmitMap(value, out);
  } else if (value.is_array()) {
    out << YAML::BeginSeq;
    for (const Json& item : value) Emit(item, out);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    EmitString(value.get<std::string>(), out);
  } else if (std::string text = value.dump(); text == "null") {
    out << YAML::LowerNull << YAML::Null;
  } else {
    // A float of YAML 1.1 has a point.
    if (value.is_number_float() && text.find('.') == text.npos) text.insert(text.find('e'), ".0");
    out << text;
  }
}

}  // namespace

absl::StatusOr<Json> ParseYaml(std::string_view text, Scalars scalars) {
  if (text.size() > kMaxSmallFileBytes) {
    return absl::InvalidArgumentError("larger than 4 MiB; shorten it");
  }
  // The parser holds all of a bracket's contents in memory before it reports the first.
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > kMaxBrackets) {
    return absl::InvalidArgumentError(
        absl::StrCat("more than ", kMaxBrackets, " brackets; shorten it"));
  }
  std::istringstream stream(EndInComment(text));
  JsonBuilder builder(scalars);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    // What follows a colon in yaml-cpp's messages is from the text. Ours come with their fix.
    const std::string cause = error.msg.substr(0, error.msg.find(':'));
    return absl::InvalidArgumentError(
        absl::StrCat("line ", error.mark.line + 1, ": ", cause,
                     absl::StrContains(cause, ';') ? "" : Hint(text, error.mark.line)));
  }
  return builder.Take();
}

absl::StatusOr<Json> ReadYamlFile(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadSmallFile(path);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  absl::StatusOr<Json> value = ParseYaml(*text);
  if (value.ok()) return value;
  return absl::InvalidArgumentError(absl::StrCat(path, ": ", value.status().message()));
}

std::string ToYaml(const Json& value) {
  YAML::Emitter out;
  // YAML 1.1 takes some characters beyond ASCII for line breaks.
  out.SetOutputCharset(YAML::EscapeNonAscii);
  Emit(value, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace podring::k8s
