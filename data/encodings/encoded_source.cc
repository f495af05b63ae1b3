#include "data/encodings/encoded_source.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "data/encodings/encoder.h"
#include "data/encodings/lists.h"
#include "data/formats/columns.h"
#include "data/formats/images/blobs.h"
#include "storage/uri.h"

namespace podring {
namespace {

using proto::Encoding;

// How one of the result's columns comes about.
struct Recipe {
  int source = 0;
  const Encoding* encoding = &Encoding::default_instance();
  proto::ColumnRule rule;
  std::string mention;
};

class EncodedSource final : public Source {
 public:
  EncodedSource(Description description, std::unique_ptr<Source> stored,
                std::vector<Column> columns, std::unique_ptr<const proto::Schema> schema,
                std::vector<Recipe> recipes)
      : Source(std::move(description)),
        stored_(std::move(stored)),
        columns_(std::move(columns)),
        schema_(std::move(schema)),
        recipes_(std::move(recipes)) {
    for (size_t i = 0; i < recipes_.size(); ++i)
      encoders_.emplace_back(*recipes_[i].encoding, this->description().columns[i].size());
  }

  int64_t pieces() const override { return stored_->pieces(); }

  absl::Status Scan(int64_t piece, const Selection& selection, Sink sink) const override {
    std::vector<int> places;
    std::map<int, Reading> readings;  // By stored column, each of which is read once.
    for (const Selected& field : selection) {
      for (const int column : field.columns) {
        const Recipe& recipe = recipes_[column];
        if (readings.contains(recipe.source)) continue;
        readings.emplace(recipe.source,
                         Reading{.slot = places.size(),
                                 .reader = {columns_[recipe.source], recipe.rule, recipe.mention}});
        places.push_back(recipe.source);
      }
    }
    return stored_->ScanRaw(piece, places, [&](const RawBatch& raw) -> absl::Status {
      for (auto& [source, reading] : readings) reading.values.reset();
      Batch run = {.size = raw.size, .fields = std::vector<Values>(selection.size())};
      for (size_t i = 0; i < selection.size(); ++i) {
        ABSL_RETURN_IF_ERROR(EncodeField(raw, selection[i], readings, run.fields[i]));
      }
      return sink(std::move(run));
    });
  }

 private:
  struct Reading {
    size_t slot;
    ColumnReader reader;
    std::optional<RawColumn> values;  // Of the present batch.
  };

  // Images lie beside a label that has to be encoded.
  absl::Status TakeImages(const RawBatch& raw, size_t slot, const Selected& field,
                          Values& into) const {
    const Recipe& recipe = recipes_[field.columns.front()];
    for (int64_t row = 0; row < raw.size; ++row) {
      const std::string_view blob = raw.columns[slot].text(row);
      const auto bad = [&](std::string_view complaint) {
        return raw.blame(row, absl::StrCat(", ", recipe.mention, " ", complaint));
      };
      if (field.encoded) {
        into.images.push_back(
            {.bytes = std::string(blob), .origin = std::string(bad("").message())});
      } else if (const auto complaint =
                     AppendBlob(blob, columns_[recipe.source], field.type, into)) {
        return bad(*complaint);
      }
    }
    return absl::OkStatus();
  }

  absl::Status EncodeField(const RawBatch& raw, const Selected& field,
                           std::map<int, Reading>& readings, Values& into) const {
    if (const Recipe& recipe = recipes_[field.columns.front()];
        field.columns.size() == 1 && columns_[recipe.source].encoded &&
        raw.columns[readings.at(recipe.source).slot].type == RawColumn::Type::kText) {
      return TakeImages(raw, readings.at(recipe.source).slot, field, into);
    }
    if (field.encoded) {
      return raw.blame(0,
                       " has an image that cannot be resized beside columns that a schema maps; "
                       "store the images as Parquet, or in class folders");
    }
    std::deque<RawColumn> encoded;
    std::vector<Cells> cells;
    for (const int column : field.columns) {
      const Encoder& encoder = encoders_[column];
      auto& [slot, reader, values] = readings.at(recipes_[column].source);
      const bool measures = IsMaskOrLength(encoder.encoding());
      if (!values && !measures) {
        ABSL_ASSIGN_OR_RETURN(values,
                              encoder.reads_categories()
                                  ? reader.Categories(raw, slot, encoder.encoding().of_numbers())
                                  : reader.Numbers(raw, slot));
      }
      ABSL_ASSIGN_OR_RETURN(encoded.emplace_back(),
                            measures ? MaskOrLength(encoder.encoding(), raw, slot, reader)
                                     : encoder.Encode(raw, reader, *values));
      const RawColumn& last = encoded.back();
      cells.push_back(last.type == RawColumn::Type::kInteger ? Cells::Of<int64_t>(last.integers)
                                                             : Cells::Of<double>(last.reals));
    }
    const std::optional<CellMisfit> misfit = AppendCells(cells, raw.size, field.type, into);
    if (!misfit) return absl::OkStatus();
    return raw.blame(misfit->row,
                     absl::StrCat(", ", recipes_[field.columns[misfit->column]].mention, " ",
                                  misfit->complaint));
  }

  std::unique_ptr<Source> stored_;
  std::vector<Column> columns_;  // As stored.
  std::unique_ptr<const proto::Schema> schema_;
  std::vector<Recipe> recipes_;
  std::vector<Encoder> encoders_;
};

void DescribeResult(const Encoding& encoding, Column& column) {
  column.fault = encoding.fault();
  column.fault_is_whole = true;
  column.kind = Column::Kind::kNumber;
  column.bytes = false;
  column.integers = IndicesOf(encoding) > 0 || (encoding.of_integers() && encoding.length() > 0);
  if (encoding.length() > 0) column.dims = {encoding.length()};
  if (encoding.has_item() || (encoding.length() == 0 && IndicesOf(encoding) > 0))
    column.dims.clear();
  if (IsMaskOrLength(encoding) && !IsMask(encoding)) column.dims.clear();
}

// Only what concerns a file's spelling may change after training.
void Overlay(const proto::ColumnRule& given, proto::ColumnRule& rule) {
  rule.mutable_map()->MergeFrom(given.map());
  if (!given.date_format().empty()) rule.set_date_format(given.date_format());
  if (given.has_fill()) rule.set_fill(given.fill());
  if (given.max_length() > 0) rule.set_max_length(given.max_length());
}

}  // namespace

absl::Status NameByPosition(const proto::Schema& schema, Description& description) {
  if (!schema.by_position() || ColumnFinder(description).named()) return absl::OkStatus();
  const int64_t width = std::ssize(description.columns);
  const auto& labels = schema.label_positions();
  const bool unlabelled = width == schema.table_width() - labels.size();
  if (width != schema.table_width() && !unlabelled) {
    return storage::BadFile(
        description.uri,
        absl::StrCat("has ", width, " columns and no header, but the training split had ",
                     schema.table_width(),
                     "; give it the same columns, with or without the label"));
  }
  for (int position = 0; Column& column : description.columns) {
    ++position;
    while (unlabelled && std::ranges::count(labels, position) > 0) ++position;
    column.name = absl::StrCat(position);
    if (column.role != Column::Role::kIndex)
      column.role =
          std::ranges::count(labels, position) > 0 ? Column::Role::kLabel : Column::Role::kUnsaid;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Source>> Encoded(std::unique_ptr<Source> stored,
                                                const proto::DataSpec& spec,
                                                Description& description) {
  const Description before = description;
  ABSL_RETURN_IF_ERROR(NameByPosition(spec.schema(), description));
  const Description named = description;
  const ColumnFinder finder(named);
  auto schema = std::make_unique<proto::Schema>(spec.schema());
  AddMasksAndLengths(finder, *schema);
  std::vector<Recipe> recipes;
  for (int i = 0; i < finder.size(); ++i) {
    recipes.push_back({.source = i,
                       .mention = named.columns[i].name == before.columns[i].name
                                      ? finder.Mention(i)
                                      : absl::StrCat("column ", i + 1)});
    Column& column = description.columns[i];
    // Its cells tell better than the first rows do whether they are numbers.
    if (column.kind != Column::Kind::kOther) column.fault.clear();
  }
  for (const Encoding& encoding : schema->encodings()) {
    const absl::StatusOr<int> source = finder.Find(encoding.source().name(), "the model");
    if (!source.ok()) continue;
    if (!encoding.name().empty()) {
      description.columns.push_back({.name = encoding.name(), .role = Column::Role::kDerived});
      recipes.push_back(recipes[*source]);
    }
    const size_t place = encoding.name().empty() ? *source : recipes.size() - 1;
    recipes[place].encoding = &encoding;
    recipes[place].rule = encoding.source();
    if (finder[*source].kind == Column::Kind::kOther) {
      description.columns[place].fault = finder[*source].fault;
      continue;
    }
    DescribeResult(encoding, description.columns[place]);
    if (encoding.has_classes()) {
      description.class_names.assign(encoding.classes().values().begin(),
                                     encoding.classes().values().end());
      description.classes = encoding.classes().values_size();
    }
  }
  for (const proto::ColumnRule& given : spec.rules()) {
    const int source = finder.Find(given.name(), "--schema").value_or(-1);
    for (Recipe& recipe : recipes) {
      if (recipe.source == source) Overlay(given, recipe.rule);
    }
  }
  description.only_raw = false;
  description.prepared.reset();
  return std::make_unique<EncodedSource>(description, std::move(stored), before.columns,
                                         std::move(schema), std::move(recipes));
}

}  // namespace podring
