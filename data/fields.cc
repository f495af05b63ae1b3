#include "data/fields.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "common/text/counted.h"
#include "common/text/quoted.h"
#include "data/encodings/encoder.h"
#include "data/formats/columns.h"
#include "data/formats/label_names.h"
#include "data/glance.h"
#include "data/photos/image_chooser.h"
#include "data/photos/view.h"
#include "data/schema.h"

namespace podring {
namespace {

using proto::DataSpec;
using proto::Field;
using Indices = std::vector<int>;
using Role = Column::Role;

class FieldChooser {
 public:
  FieldChooser(const Source& source, const Description& description, const DataSpec& spec,
               bool settled)
      : source_(source),
        description_(description),
        columns_(description),
        spec_(spec),
        settled_(settled),
        images_(source, description, spec, settled) {}

  absl::StatusOr<Fields> Choose() && {
    ABSL_RETURN_IF_ERROR(SetAside());
    proto::Schema wanted = spec_.schema();
    if (wanted.inputs().empty()) wanted.add_inputs()->set_name("input");
    for (const Field& input : wanted.inputs()) {
      ABSL_RETURN_IF_ERROR(AddInput(input, /*lone=*/wanted.inputs_size() == 1));
    }
    if (spec_.labels() != DataSpec::UNUSED) {
      ABSL_RETURN_IF_ERROR(AddLabels());
    }
    if (images_.resizes() && !images_.resizing()) {
      return columns_.Fault(absl::StrCat(
          "has no images for ",
          spec_.has_random_crop()
              ? "--random-resized-crop"
              : ResizingText(spec_.has_resizing() ? spec_.resizing() : wanted.resizing()),
          "; pass --shape if its rows are images, or --image-folder if they name files"));
    }
    if (images_.resizing()) *fields_.schema.mutable_resizing() = *images_.resizing();
    std::ranges::move(images_.TakeNotes(), std::back_inserter(fields_.notes));
    return std::move(fields_);
  }

  absl::StatusOr<ColumnUses> Uses() && {
    ABSL_RETURN_IF_ERROR(SetAside());
    ColumnUses uses = {.features = columns_.All(), .labels = labels_};
    std::erase_if(uses.features, [&](int column) { return aside_[column]; });
    return uses;
  }

  proto::Catalog Catalog() && {
    proto::Catalog catalog;
    const auto fill = [&](const Field& wanted, bool lone, proto::Catalog::Entry& entry) {
      const absl::Status status = AddInput(wanted, lone);
      *entry.mutable_field() = status.ok() ? *fields_.schema.inputs().rbegin() : wanted;
      entry.set_fault(status.message());
      entry.set_integers(status.ok() && std::ranges::all_of(
                                            fields_.selection.back().columns,
                                            [&](int column) { return columns_[column].integers; }));
    };
    if (const absl::Status status = SetAside(); !status.ok()) {
      catalog.mutable_features()->set_fault(status.message());
      return catalog;
    }
    Field features;
    features.set_name("input");
    fill(features, /*lone=*/true, *catalog.mutable_features());
    // So that a parameter of the same name is known to get no other column.
    if (!fields_.selection.empty() && fields_.selection[0].columns.size() == 1) {
      catalog.mutable_features()->mutable_field()->set_name(
          columns_[fields_.selection[0].columns[0]].name);
    }

    const auto& flagged = spec_.schema().inputs();
    for (const Field& input : flagged) fill(input, flagged.size() == 1, *catalog.add_columns());
    const bool has_pixels =
        catalog.features().field().pixels() && catalog.features().field().columns_size() > 1;
    for (int i = 0; i < columns_.size() && !has_pixels; ++i) {
      const std::string& name = columns_[i].name;
      if (columns_[i].role == Role::kIndex || IsIndexName(name) || aside_[i] ||
          std::ranges::count(flagged, name, &Field::name) > 0)
        continue;
      Field column;
      column.set_name(name);
      column.add_columns(name);
      fill(column, /*lone=*/false, *catalog.add_columns());
    }
    for (const int label : labels_) {
      if (!columns_[label].fault.empty()) continue;
      proto::Catalog::Entry& entry = *catalog.add_labels();
      *entry.mutable_field() = LabelField({}, {label});
      entry.set_integers(columns_[label].integers);
      if (images_.IsMask(label)) {
        entry.set_most(images_.ForMask(label, {}, *entry.mutable_field()).largest);
        entry.set_integers(true);
        entry.set_whole(true);
        continue;
      }
      if (!description_.classes) SummarizeLabels(source_, {label}, entry);
      if (description_.classes) entry.set_most(*description_.classes - 1);
      entry.set_whole(entry.whole() || description_.classes);
      entry.set_classes(entry.classes() || description_.classes);
    }
    return catalog;
  }

 private:
  void Note(std::string note) { fields_.notes.push_back(std::move(note)); }

  // Finds the labels and the ignored columns, none of which is a feature.
  absl::Status SetAside() {
    aside_.resize(columns_.size());
    for (const std::string& name : spec_.ignore_columns()) {
      // Another split need not have what is not read.
      const absl::StatusOr<int> column = columns_.Find(name, "--ignore-columns");
      if (column.ok()) aside_[*column] = true;
      if (!column.ok() && !settled_) return column.status();
    }
    for (const proto::ColumnRule& rule : spec_.rules()) {
      if (rule.type() != proto::ColumnRule::IGNORE) continue;
      if (const absl::StatusOr<int> column = columns_.Find(rule.name(), "--schema"); column.ok())
        aside_[*column] = true;
    }
    ABSL_ASSIGN_OR_RETURN(labels_, FindLabels());
    for (const int label : labels_) aside_[label] = true;
    images_.set_has_masks(
        std::ranges::any_of(labels_, [&](int label) { return images_.IsMask(label); }));
    return absl::OkStatus();
  }

  absl::StatusOr<Indices> FindLabels() {
    const bool needed = spec_.labels() != DataSpec::UNUSED;
    const bool flagged = !spec_.label_column().empty() && spec_.label_column() != kNoLabelColumn;
    const std::string& chosen = flagged ? spec_.label_column() : description_.label_column;
    if (!flagged && !spec_.label_column().empty() && !description_.prepared) return Indices();
    Indices marked = columns_.WithRole(Role::kLabel);
    Indices remembered;
    std::string missing;
    for (const Field& label : spec_.schema().labels()) {
      for (const std::string& name : label.columns()) {
        const Indices found = columns_.Named(name);
        found.size() == 1 ? remembered.push_back(found.front()) : void(missing = name);
      }
    }
    if (!flagged && !remembered.empty() && (missing.empty() || !needed)) return remembered;
    if (!marked.empty() && !absl::StrContains(chosen, ',') && remembered.empty()) return marked;
    if (!chosen.empty()) return columns_.FindAll(chosen, "--label-column");

    std::vector<std::string_view> names;
    names.reserve(columns_.size());
    for (int i = 0; i < columns_.size(); ++i)
      names.emplace_back(aside_[i] ? "" : std::string_view(columns_[i].name));
    Indices usual = FindLabelNames(names);
    if (!missing.empty() && !needed && !HasSamplesColumn()) return Indices();
    // Formats name the label of whole samples in their own ways, and a table's name is the user's.
    const std::string_view lost = missing;
    const bool is_usual = !FindLabelNames({&lost, 1}).empty() && remembered.empty();
    if (!missing.empty() && needed && (!is_usual || usual.size() != 1)) {
      return columns_.Fault(absl::StrCat(
          "has no column ", Quoted(missing),
          ", which is the model's label; add it, or name another with --label-column"));
    }
    if (usual.size() == 1) Note("the label is the " + columns_.Mention(usual.front()));
    if (usual.size() == 1 || (usual.empty() && !needed)) return usual;
    return columns_.Fault(
        absl::StrCat(usual.empty() ? "has no column named 'label'"
                                   : "has several columns that could be the label",
                     "; choose one of ", columns_.List(usual.empty() ? columns_.All() : usual),
                     " with --label-column, by its name, first, last or a position from 1"));
  }

  bool HasSamplesColumn() const {
    return std::ranges::any_of(description_.columns,
                               [](const Column& column) { return !column.dims.empty(); });
  }

  absl::StatusOr<Indices> AllFeatures() {
    Indices rest = columns_.All();
    std::erase_if(rest, [&](int column) { return aside_[column]; });
    Indices wide = rest;
    std::erase_if(wide, [&](int column) { return columns_[column].role != Role::kSamples; });
    if (wide.empty()) {
      wide = rest;
      std::erase_if(wide, [&](int column) { return columns_[column].dims.empty(); });
    }
    // Spark's VectorAssembler, for one, leaves its input beside its output.
    Indices usual = wide;
    std::erase_if(usual, [&](int column) {
      const Column& stored = columns_[column];
      return stored.role != Role::kSamples && !IsFeaturesName(stored.name) &&
             (!stored.encoded || wide.size() != 1);
    });
    if (usual.size() == 1) {
      std::erase(rest, usual.front());
      if (!rest.empty()) {
        Note(absl::StrCat("the features are the ", columns_.Mention(usual.front()), ", and not ",
                          columns_.List(rest)));
      }
      return usual;
    }
    for (const int column : rest.size() > 1 ? FindRowNumbers(source_, rest) : Indices()) {
      if (rest.size() == 1) break;
      std::erase(rest, column);
      Note(absl::StrCat("the ", columns_.Mention(column), " numbers the rows, and is no feature"));
    }
    if (rest.empty()) return columns_.Fault("has no column but the labels; leave some as features");
    if (wide.empty() || rest.size() == 1) return rest;
    return columns_.Fault(absl::StrCat("has whole samples in ", columns_.List(wide),
                                       " beside other columns; give forward a parameter for each, "
                                       "or pass --input NAME=COLUMN,..."));
  }

  // None if the field is to get all features.
  absl::StatusOr<Indices> FindInput(const Field& wanted, bool lone) const {
    const auto is_there = [&](const std::string& name) { return !columns_.Named(name).empty(); };
    const bool of_model = !wanted.dims().empty();
    if (wanted.columns().empty()) {
      const Indices found = of_model && !settled_ ? columns_.Named(wanted.name()) : Indices();
      const bool fits = found.size() == 1 && !aside_[found[0]] &&
                        columns_[found[0]].role != Role::kSamples &&
                        columns_[found[0]].size() == CountOf(wanted.dims());
      return fits ? found : Indices();
    }
    // Data that has no names for its values has only their order to go by.
    if (lone && of_model && std::ranges::none_of(wanted.columns(), is_there) &&
        (!columns_.named() || wanted.pixels() || HasSamplesColumn())) {
      return Indices();
    }
    Indices found;
    for (const std::string& name : wanted.columns()) {
      const std::string need = of_model ? "the model" : "--input " + wanted.name();
      ABSL_ASSIGN_OR_RETURN(found.emplace_back(), columns_.Find(name, need));
    }
    return found;
  }

  absl::Status CheckReadable(const Indices& chosen, std::string_view fix) const {
    int64_t size = 0;
    for (const int column : chosen) {
      const std::string& fault = columns_[column].fault;
      // An image's size is checked once it is resized.
      if (!columns_[column].encoded || chosen.size() > 1) size += columns_[column].size();
      if (fault.empty()) continue;
      if (columns_[column].fault_is_whole) return absl::InvalidArgumentError(fault);
      return columns_.Fault(absl::StrCat(columns_.Mention(column), " ", fault,
                                         absl::StrContains(fault, ';') ? "" : fix));
    }
    if (size <= kMaxFeatures) return absl::OkStatus();
    return columns_.Fault(absl::StrCat("has more than the limit of ", kMaxFeatures,
                                       " values in a sample; use fewer columns"));
  }

  // Of several columns, as if they were one.
  Column Joined(const Indices& chosen) const {
    if (chosen.size() == 1) return columns_[chosen.front()];
    Column joined = {.dims = {0}};
    for (const int column : chosen) joined.dims[0] += columns_[column].size();
    return joined;
  }

  void NameColumns(const Indices& chosen, Field& field) const {
    field.clear_columns();
    for (const int column : chosen) field.add_columns(columns_.NameOf(column));
  }

  absl::Status AddInput(const Field& wanted, bool lone) {
    ABSL_ASSIGN_OR_RETURN(Indices chosen, FindInput(wanted, lone));
    const bool all = chosen.empty();
    if (all) {
      ABSL_ASSIGN_OR_RETURN(chosen, AllFeatures());
    }
    ABSL_RETURN_IF_ERROR(
        CheckReadable(chosen, "; leave it out with --ignore-columns, or use --model tabular"));

    Column stored = Joined(chosen);
    if (description_.prepared && description_.prepared->size() == stored.size())
      stored = *description_.prepared;
    std::vector<int64_t> shape;
    if (lone && !spec_.shape().empty()) {
      ABSL_ASSIGN_OR_RETURN(shape, ParseDims(spec_.shape()));
    }
    if (stored.encoded) {
      ABSL_ASSIGN_OR_RETURN(const std::optional<ImageField> image,
                            images_.ForFiles(chosen.front(), wanted, shape));
      if (image) return AddImageFiles(wanted, chosen.front(), all, *image);
    }
    const bool flat = stored.dims.size() <= 1;
    // A model that has met such data before, or that takes a square, knows best.
    const Shape expected = ShapeOfDims(wanted.dims());
    const bool known = settled_ || (!wanted.dims().empty() && !wanted.columns().empty());
    PixelEvidence evidence;
    const bool padded = !columns_.Named(stored.name + ":mask").empty();
    if (flat && lone && !known && !padded && shape.size() < 2 && wanted.type() != Field::INTEGERS)
      evidence = LookForPixels(source_, chosen);
    const int64_t side = std::llround(std::sqrt(stored.size()));
    const bool wants_square =
        wanted.dims().empty()
            ? wanted.pixels()
            : expected == Shape{1, expected.width, expected.width} && wanted.dims_size() > 1;
    if (flat && lone && shape.empty() && side > 1 && side * side == stored.size() &&
        (evidence.square || wants_square)) {
      shape = {side, side};
      Note(absl::StrCat("each sample is taken for an image of 1x", side, "x", side,
                        "; --shape overrides that"));
    }
    ABSL_ASSIGN_OR_RETURN(const Arrangement arrangement,
                          Arrange(stored, shape, wanted.dims(), lone, description_.uri));
    if (arrangement.guessed) {
      Note(absl::StrCat("each sample is taken for an image of ", DimsText(arrangement.dims),
                        "; --shape overrides that"));
    }

    Field& field = *fields_.schema.add_inputs();
    field.set_name(wanted.name());
    field.set_type(wanted.type());
    field.mutable_dims()->Assign(arrangement.dims.begin(), arrangement.dims.end());
    field.set_sixteen_bit(stored.image_bits == 16);
    field.set_pixels(wanted.type() != Field::INTEGERS &&
                     (evidence.pixels || (known && wanted.pixels()) ||
                      arrangement.dims.size() == 3 || stored.image_bits != 0));
    if (!all || spec_.schema().table_width() > 0 ||
        (columns_.named() && !description_.prepared && columns_[chosen.front()].dims.empty()))
      NameColumns(chosen, field);
    fields_.selection.push_back({.columns = std::move(chosen), .type = wanted.type()});
    fields_.arrangements.push_back(arrangement);
    if (!field.pixels() || field.dims_size() != 3) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::optional<ImageField> image,
                          images_.ForArray(ShapeOf(field), wanted));
    if (image) ResizeLastInput(*image);
    return absl::OkStatus();
  }

  absl::Status AddImageFiles(const Field& wanted, int column, bool unnamed,
                             const ImageField& image) {
    Field& field = *fields_.schema.add_inputs();
    field.set_name(wanted.name());
    field.set_type(wanted.type());
    field.set_pixels(true);
    field.set_sixteen_bit(image.bits == 16);
    if (!unnamed || spec_.schema().table_width() > 0) NameColumns({column}, field);
    SelectEncoded(column, wanted.type());
    ResizeLastInput(image);
    return absl::OkStatus();
  }

  void SelectEncoded(int column, Field::Type type) {
    fields_.selection.push_back({.columns = {column}, .type = type, .encoded = true});
    fields_.arrangements.push_back({.dims = {0}});
  }

  void ResizeLastInput(ImageField image) {
    image.index = fields_.schema.inputs_size() - 1;
    const std::vector<int64_t> dims = DimsOfShape(image.shape);
    fields_.schema.mutable_inputs(image.index)->mutable_dims()->Assign(dims.begin(), dims.end());
    fields_.images.push_back(image);
  }

  absl::Status AddMask(const Field& wanted, int column, Field& field) {
    if (fields_.images.empty())
      return columns_.Fault("has masks, but the model takes no image; give it the images");
    ImageField mask = images_.ForMask(column, wanted, field).field;
    mask.index = static_cast<int>(fields_.selection.size());
    fields_.images.push_back(mask);
    SelectEncoded(column, field.type());
    return absl::OkStatus();
  }

  Field LabelField(const Field& wanted, const Indices& chosen) const {
    Field field;
    const Column stored = Joined(chosen);
    field.set_name(!wanted.name().empty() ? wanted.name()
                   : stored.name.empty()  ? "label"
                                          : stored.name);
    field.set_type(spec_.labels() == DataSpec::CLASSES ? Field::CLASS
                   : wanted.type() == Field::INTEGERS  ? Field::INTEGERS
                                                       : Field::REALS);
    if (field.type() != Field::CLASS)
      field.mutable_dims()->Assign(stored.dims.begin(), stored.dims.end());
    if (!columns_[chosen.front()].name.empty()) NameColumns(chosen, field);
    return field;
  }

  absl::Status AddLabels() {
    const auto& wanted = spec_.schema().labels();
    const bool classes = spec_.labels() == DataSpec::CLASSES;
    if (classes && labels_.size() > 1) {
      return absl::InvalidArgumentError(
          "--label-column names several columns, but a class is one; name one, or pass --target "
          "numbers");
    }
    if (labels_.empty() || (wanted.size() > 1 && wanted.size() != std::ssize(labels_))) {
      return columns_.Fault(absl::StrCat("the loss takes ",
                                         Counted(std::max(wanted.size(), 1), "label"),
                                         "; name a column for each with --label-column"));
    }
    ABSL_RETURN_IF_ERROR(CheckReadable(
        labels_, "; number the classes from 0, or choose another with --label-column"));
    if (classes && images_.IsMask(labels_.front())) {
      return columns_.Fault(
          "has a mask for each image, not a class; train a model that scores each class at each "
          "pixel, such as a U-Net");
    }
    if (const Column& label = columns_[labels_.front()]; classes && label.dims.size() > 1) {
      return columns_.Fault(
          absl::StrCat("has ", DimsText(label.dims),
                       " values for a sample, which cannot be labels; give each sample one class"));
    }
    if (classes && columns_[labels_.front()].size() > 1) Note("labels are one-hot");
    for (int i = 0; i < std::max(wanted.size(), 1); ++i) {
      const Indices chosen = wanted.size() > 1 ? Indices{labels_[i]} : labels_;
      const Field& asked = wanted.empty() ? Field::default_instance() : wanted[i];
      Field& field = *fields_.schema.add_labels() = LabelField(asked, chosen);
      if (chosen.size() == 1 && images_.IsMask(chosen.front())) {
        ABSL_RETURN_IF_ERROR(AddMask(asked, chosen.front(), field));
        continue;
      }
      if (images_.resizing() && field.dims_size() > 1) {
        return columns_.Fault(absl::StrCat("has labels of ", DimsText(field.dims()),
                                           ", which cannot be resized with their images; store "
                                           "them as PNG masks, or do not resize"));
      }
      fields_.selection.push_back({.columns = chosen, .type = field.type()});
      fields_.arrangements.push_back({.dims = {field.dims().begin(), field.dims().end()}});
    }
    return absl::OkStatus();
  }

  const Source& source_;
  const Description& description_;
  const ColumnFinder columns_;
  const DataSpec& spec_;
  bool settled_;
  ImageChooser images_;
  Indices labels_;
  std::vector<bool> aside_;  // By column.
  Fields fields_;
};

}  // namespace

absl::StatusOr<Fields> ChooseFields(const Source& source, const Description& description,
                                    const DataSpec& spec, bool settled) {
  return FieldChooser(source, description, spec, settled).Choose();
}

absl::StatusOr<ColumnUses> FindColumnUses(const Source& source, const Description& description,
                                          DataSpec spec, bool needs_label) {
  spec.set_labels(needs_label ? DataSpec::NUMBERS : DataSpec::UNUSED);
  return FieldChooser(source, description, spec, /*settled=*/false).Uses();
}

proto::Catalog MakeCatalog(const Source& source, const Description& description, DataSpec spec) {
  spec.set_labels(DataSpec::UNUSED);
  proto::Catalog catalog = FieldChooser(source, description, spec, /*settled=*/false).Catalog();
  for (const proto::Encoding& encoding : spec.schema().encodings()) {
    if (IndicesOf(encoding) > 0)
      (*catalog.mutable_vocabulary_sizes())[encoding.source().name()] = IndicesOf(encoding);
  }
  return catalog;
}

}  // namespace podring
