#include "k8s/api/yaml.h"

#include <absl/strings/str_cat.h>

#include <cmath>
#include <random>
#include <vector>

#include "tests/k8s/api/support.h"

namespace podring::k8s {
namespace {

std::string Read(std::string_view text) {
  const absl::StatusOr<Json> value = ParseYaml(text);
  return value.ok() ? value->dump() : value.status().ToString();
}

TEST(Yaml, ResolvesPlainScalarsAsKubectlDoes) {
  EXPECT_EQ(Read("[true, yes, On, n, OFF, ~, null]"), "[true,true,true,false,false,null,null]");
  EXPECT_EQ(Read("[12, -3, +4, 0644, 0o7, 0x1F, 0b11, 1_000, 0]"), "[12,-3,4,420,7,31,3,1000,0]");
  EXPECT_EQ(Read("[1.5, -.5, 1e3, 08]"), "[1.5,-0.5,1000.0,8.0]");
  EXPECT_EQ(Read("[500m, 1.2.3, 2001-01-01, 1:20, inf, 0x, tRue]"),
            R"(["500m","1.2.3","2001-01-01","1:20","inf","0x","tRue"])");
  EXPECT_EQ(Read("['true', \"1\", !!str 2, 'null', '']"), R"(["true","1","2","null",""])");
  EXPECT_EQ(Read("1: |\n  2\n"), R"({"1":"2\n"})");
}

TEST(Yaml, OwnKeysBeatMergedOnesAndEarlierMapsBeatLater) {
  EXPECT_EQ(ParseYaml("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 3, <<: [*a, *b]}")->at("c"),
            Json::parse(R"({"p":3,"q":1,"r":2})"));
  EXPECT_EQ(Read("'<<': 1"), R"({"<<":1})");
}

TEST(Yaml, ReadsFilesAsEditorsSaveThem) {
  EXPECT_EQ(Read("\xEF\xBB\xBF---\r\n# note\r\na: b\r\n\r\nc: |\r\n  d\r\n---\r\n"),
            R"({"a":"b","c":"d\n"})");
  EXPECT_EQ(Read(""), "null");
}

TEST(Yaml, NamesTheLineAndTheCauseButNotTheText) {
  const std::pair<std::string, std::string> cases[] = {
      {"a: 1\nb: 2\na: SECRET\n", "line 3: duplicate key"},
      {"a: 1\n---\nb: SECRET\n", "line 3: a second document"},
      {"a: \"SECRET\nb: 1\n", "EOF"},
      {"a: *SECRET\n", "anchor is not defined"},
      {"a: &a [*a]\n", "inside its own anchor"},
      {"a: !SECRET b\n", "tag"},
      {"a: SECRET\xE9\n", "UTF-8"},
      {"<<: SECRET\n", "needs a map"},
      {"[a]: SECRET\n", "key is not text"},
      {",", "not YAML"},
      {"a:\n- b: 1\n\tc: SECRET\n", "tabs"},
      {"a: 1\rb: SECRET\r", "CR alone"},
      {"a:\u00A0SECRET\nb: 1\n", "no-break spaces"},
      {"```yaml\na: SECRET\n```\n", "Markdown fence"},
      {std::string(200, '[') + std::string(200, ']'), "nested more than 100"},
      {std::string(1 << 20, '['), "brackets"},
      {std::string((4 << 20) + 1, 'a'), "4 MiB"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(ParseYaml(text).status(), Refused(cause)) << cause;
    EXPECT_THAT(Read(text), testing::Not(testing::HasSubstr("SECRET")));
  }
  EXPECT_THAT(ReadYamlFile("/no/such").status(), Refused("/no/such: no such file"));
  EXPECT_THAT(ReadYamlFile("/").status(), Refused("directory"));
}

TEST(Yaml, RefusesAliasesThatMultiplyOrNest) {
  std::string wide = "k0: &k0 [a]\n";
  std::string deep = wide;
  for (int i = 1; i < 200; ++i) {
    absl::StrAppend(&wide, "k", i, ": &k", i, " [*k", i - 1, ", *k", i - 1, "]\n");
    absl::StrAppend(&deep, "k", i, ": &k", i, " [*k", i - 1, "]\n");
  }
  EXPECT_THAT(ParseYaml(wide).status(), Refused("fewer aliases"));
  EXPECT_THAT(ParseYaml(deep).status(), Refused("nested"));
}

TEST(Yaml, WritesBlocksInReadingOrderAndQuotesWhatOthersCouldMisread) {
  EXPECT_EQ(ToYaml(Json::parse(R"({"data": ["--flag=a/b", "0o7", "1:20", "2001-01-01", "no", "=",
      1e20, {}], "kind": "Pod", "metadata": {"labels": null, "name": "a"}, "apiVersion": "v1"})")),
            R"(apiVersion: v1
kind: Pod
metadata:
  name: a
  labels: null
data:
  - --flag=a/b
  - "0o7"
  - "1:20"
  - "2001-01-01"
  - "no"
  - "="
  - 1.0e+20
  - {}
)");
}

std::string RandomText(std::mt19937& random) {
  static const std::vector<std::string> pieces = {"true",
                                                  "No",
                                                  "y",
                                                  "null",
                                                  "~",
                                                  "1",
                                                  "e3",
                                                  "0x",
                                                  "0o7",
                                                  ".",
                                                  "-",
                                                  "--",
                                                  ":",
                                                  " ",
                                                  "#",
                                                  "\n",
                                                  "\r",
                                                  "\t",
                                                  "'",
                                                  "\"",
                                                  "\\",
                                                  "<<",
                                                  "&a",
                                                  "*a",
                                                  "!",
                                                  "|",
                                                  "{",
                                                  "]",
                                                  ",",
                                                  "%",
                                                  "@",
                                                  "a",
                                                  "/",
                                                  "=",
                                                  "_",
                                                  "?",
                                                  "é",
                                                  "😀",
                                                  "$",
                                                  "\x7F",
                                                  "\x01",
                                                  {'\0'},
                                                  "\u0085",
                                                  "\u00A0",
                                                  "\u2028",
                                                  "\uFEFF",
                                                  std::string(600, 'k'),
                                                  std::string(300, '\x02')};
  std::string text;
  for (int count = random() % 4; count > 0; --count) text += pieces[random() % pieces.size()];
  return text;
}

Json RandomValue(std::mt19937& random, int depth) {
  const int kind = random() % (depth > 0 ? 10 : 6);
  if (kind == 0) return random() % 2 == 0 ? Json() : Json(random() % 2 == 0);
  if (kind == 1) return static_cast<int32_t>(random());
  if (kind == 2) return std::ldexp(static_cast<int32_t>(random()), random() % 200 - 100);
  if (kind < 6) return RandomText(random);
  Json value = kind < 8 ? Json::array() : Json::object();
  for (int count = random() % 5; count > 0; --count) {
    Json& slot = value.is_array() ? value.emplace_back() : value[RandomText(random)];
    slot = RandomValue(random, depth - 1);
  }
  return value;
}

TEST(Yaml, ReadsBackWhatItWrites) {
  for (int seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const Json value = RandomValue(random, 3);
    ASSERT_EQ(Read(ToYaml(value)), value.dump()) << "seed " << seed << "\n" << ToYaml(value);
  }
}

}  // namespace
}  // namespace podring::k8s
