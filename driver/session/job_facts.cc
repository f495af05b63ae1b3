#include "driver/session/job_facts.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "common/isa_name.h"
#include "common/text/counted.h"
#include "common/text/grouped.h"
#include "data/schema.h"
#include "driver/job/recipe_text.h"

namespace podring {
namespace {

template <typename Names>
std::string FirstNames(const Names& names) {
  constexpr int kMostNames = 40;
  const int shown = std::min(names.size(), kMostNames);
  return absl::StrCat(
      absl::StrJoin(names.begin(), names.begin() + shown, ", "),
      shown < names.size() ? absl::StrCat(" and ", names.size() - shown, " more") : "");
}

watch::Facts DataFacts(const proto::DataInfo& data) {
  const proto::Schema& schema = data.schema();
  watch::Facts facts = {{"training samples", Grouped(data.train_samples())},
                        {"validation samples", Grouped(data.validation_samples())},
                        {"test samples", Grouped(data.test_samples())},
                        {"read", data.streamed() ? "as a stream" : "into memory"}};
  if (data.has_crc32c()) facts.emplace_back("CRC-32C", absl::StrFormat("%08x", data.crc32c()));
  if (data.classes() > 0) {
    facts.emplace_back("classes", schema.class_names().empty() ? absl::StrCat(data.classes())
                                                               : FirstNames(schema.class_names()));
  }
  if (schema.has_windowing()) {
    const proto::Windowing& windowing = schema.windowing();
    facts.emplace_back("time column", windowing.time_column());
    facts.emplace_back("series column", windowing.series_column());
    facts.emplace_back("window", Counted(windowing.window(), "row"));
    facts.emplace_back("horizon", Counted(windowing.horizon(), "row"));
  }
  return facts;
}

std::vector<watch::JobFacts::Field> FieldFacts(const proto::Schema& schema) {
  std::vector<watch::JobFacts::Field> fields;
  for (const proto::Field* field : FieldsOf(schema)) {
    fields.push_back({.role = std::ssize(fields) < schema.inputs_size() ? "input" : "label",
                      .name = field->name(),
                      .contents = ContentsText(*field),
                      .columns = FirstNames(field->columns())});
  }
  return fields;
}

// A vocabulary is told by its size alone, since its values are the user's data.
std::string TransformText(const proto::Encoding& encoding) {
  switch (encoding.transform_case()) {
    case proto::Encoding::kVocabulary:
      return "vocabulary of " + Counted(encoding.vocabulary().values_size(), "value");
    case proto::Encoding::kHash:
      return "hashed into " + Counted(encoding.hash().buckets(), "bucket");
    case proto::Encoding::kBins:
      return Counted(encoding.bins().edges_size() + 1, "bin");
    case proto::Encoding::kCycle:
      return absl::StrFormat("%.3g-day cycle", encoding.cycle().period_days());
    case proto::Encoding::kScale:
      return "scaled";
    default:
      return EncodingText(encoding);
  }
}

// A column may have several encodings.
std::vector<watch::JobFacts::Column> ColumnFacts(const proto::Schema& schema) {
  std::vector<watch::JobFacts::Column> columns;
  std::map<std::string, size_t> places;
  for (const proto::Encoding& encoding : schema.encodings()) {
    if (encoding.item() > 0) continue;
    const proto::ColumnRule& source = encoding.source();
    const auto [place, is_new] = places.emplace(source.name(), columns.size());
    if (is_new) {
      columns.push_back(
          {.name = source.name(),
           .type = absl::AsciiStrToLower(proto::ColumnRule::Type_Name(source.type()))});
    }
    columns[place->second].encodings.push_back(TransformText(encoding));
  }
  return columns;
}

}  // namespace

watch::JobFacts FactsOf(const proto::JobSpec& spec, const Model& model, const proto::DataInfo& data,
                        proto::Isa isa) {
  watch::JobFacts facts = {.recipe = RecipeSettings(spec.training(), model),
                           .data = DataFacts(data),
                           .fields = FieldFacts(data.schema()),
                           .columns = ColumnFacts(data.schema()),
                           .isa = IsaName(isa),
                           .executor_cores = spec.cluster().executor_cores()};
  facts.recipe.emplace_back("initial weights", spec.init_weights());
  facts.recipe.emplace_back("continues from", spec.continue_from());
  return facts;
}

}  // namespace podring
