#include "data/dataset.h"

#include <absl/log/absl_check.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "common/text/quoted.h"
#include "data/discovery/find.h"
#include "data/encodings/encoded_source.h"
#include "data/photos/resizer.h"
#include "data/unlabelled.h"
#include "storage/uri.h"

namespace podring {
namespace {

bool IsEncoded(const proto::DataSpec& spec) {
  const auto changes_values = [](const proto::ColumnRule& rule) {
    return !rule.map().empty() || rule.has_fill();
  };
  return spec.schema().table_width() > 0 || std::ranges::any_of(spec.rules(), changes_values);
}

ImageTable ImageTableOf(const proto::DataSpec& spec) {
  const proto::Schema& schema = spec.schema();
  const bool wants_images = spec.has_resizing() || spec.has_random_crop() ||
                            schema.has_resizing() || !spec.image_folder().empty() ||
                            std::ranges::any_of(schema.inputs(), &proto::Field::pixels);
  if (wants_images) return ImageTable::kYes;
  return schema.table_width() > 0 || spec.has_windowing() ? ImageTable::kNo
                                                          : ImageTable::kIfNothingElse;
}

ReadOptions OptionsOf(const proto::DataSpec& spec) {
  const bool all_features = spec.label_column() == kNoLabelColumn;
  ReadOptions options = {.label_column = all_features ? "" : spec.label_column(),
                         .labelled = spec.labels() != proto::DataSpec::UNUSED,
                         .all_features = all_features,
                         .classes_as_text = spec.class_order() == proto::DataSpec::TEXT,
                         .classes_as_numbers = spec.class_order() == proto::DataSpec::NUMBER,
                         .image_table = ImageTableOf(spec),
                         .image_folder = spec.image_folder()};
  if (spec.test_only())
    options.split = spec.test_uri().empty() ? WantedSplit::kTest : WantedSplit::kAny;
  const proto::Schema& schema = spec.schema();
  if (schema.labels_size() == 1 && schema.labels(0).columns_size() == 1)
    options.remembered_label = schema.labels(0).columns(0);
  options.as_table = IsEncoded(spec);
  options.headerless = schema.by_position();
  options.all_features |= schema.by_position();
  options.known_names = absl::StrSplit(options.label_column, ',', absl::SkipEmpty());
  for (const proto::Encoding& encoding : schema.encodings())
    options.known_names.push_back(encoding.source().name());
  for (const proto::ColumnRule& rule : spec.rules()) options.known_names.push_back(rule.name());
  if (const auto shape = ParseDims(spec.shape()); shape.ok()) options.features = CountOf(*shape);
  return options;
}

// With the split that the log explains, and that the others must be like, as `train`.
absl::StatusOr<Found> FindSplits(const proto::DataSpec& spec, std::vector<storage::Entry>& files,
                                 bool as_table = false) {
  ABSL_RETURN_IF_ERROR(CheckDataSpec(spec));
  ReadOptions options = OptionsOf(spec);
  options.as_table |= as_table;
  ABSL_ASSIGN_OR_RETURN(Found found,
                        FindDataset(spec.uri(), options, spec.test_uri().empty(), files));
  if (!as_table) {
    ABSL_RETURN_IF_ERROR(ReplaceUnlabelledTest(spec, found));
  }
  if (!spec.test_uri().empty() && spec.test_uri() != kNoSplit) {
    ABSL_ASSIGN_OR_RETURN(found.test,
                          FindTestSplit(spec.test_uri(), options, found.train.Describe(), files));
  }
  if (spec.test_only() && found.test.source != nullptr) found.train = std::exchange(found.test, {});
  return found;
}

// The one that the spec names, or else any that lies beside the other splits and has labels.
absl::StatusOr<FoundSplit> FindValidation(const proto::DataSpec& spec, Found& found,
                                          std::vector<storage::Entry>& files) {
  const std::string& uri = spec.validation_uri();
  if (spec.test_only() || spec.validation_split() > 0 || uri == kNoSplit) return FoundSplit();
  if (!uri.empty()) return FindTestSplit(uri, OptionsOf(spec), found.train.Describe(), files);
  if (!found.open_validation) return FoundSplit();
  absl::StatusOr<FoundSplit> split = found.open_validation();
  if (!split.ok()) return AsGuess(split.status(), "validation");
  if (split->source == nullptr || LacksLabels(*split, found.train, spec)) return FoundSplit();
  found.notes.push_back("the validation split is " + Quoted(split->source->description().uri));
  return split;
}

absl::StatusOr<StoredSplit> AsStored(FoundSplit found) {
  StoredSplit split = {.description = found.Describe()};
  ABSL_RETURN_IF_ERROR(found.RestoreDims(split.description));
  split.source = std::move(found.source);
  return split;
}

// Classes that were named by folders have no encoding, which a label of text needs.
std::optional<proto::Encoding> EncodingOfClassNames(const StoredSplit& split,
                                                    const proto::DataSpec& spec) {
  const proto::Schema& schema = spec.schema();
  if (schema.class_names().empty() || !schema.encodings().empty() ||
      spec.labels() == proto::DataSpec::UNUSED)
    return std::nullopt;
  const absl::StatusOr<ColumnUses> uses =
      FindColumnUses(*split.source, split.description, spec, /*needs_label=*/true);
  if (!uses.ok() || uses->labels.size() != 1) return std::nullopt;
  const Column& label = split.description.columns[uses->labels.front()];
  if (label.kind != Column::Kind::kText) return std::nullopt;
  proto::Encoding encoding;
  encoding.mutable_source()->set_name(label.name);
  *encoding.mutable_classes()->mutable_values() = schema.class_names();
  return encoding;
}

// Through the schema's encodings, if it has any.
absl::StatusOr<StoredSplit> AsNumbers(FoundSplit found, proto::DataSpec spec) {
  ABSL_ASSIGN_OR_RETURN(StoredSplit split, AsStored(std::move(found)));
  // Image files number their own classes.
  if (split.description.file_sizes_crc32c) return split;
  if (std::optional<proto::Encoding> classes = EncodingOfClassNames(split, spec)) {
    *spec.mutable_schema()->add_encodings() = *std::move(classes);
  } else if (!IsEncoded(spec)) {
    return split;
  }
  ABSL_ASSIGN_OR_RETURN(split.source, Encoded(std::move(split.source), spec, split.description));
  return split;
}

absl::StatusOr<Reader> ReadSplit(FoundSplit found, const proto::DataSpec& spec, bool settled,
                                 std::vector<std::string>& notes) {
  ABSL_ASSIGN_OR_RETURN(StoredSplit split, AsNumbers(std::move(found), spec));
  Description& description = split.description;
  ABSL_ASSIGN_OR_RETURN(Fields fields, ChooseFields(*split.source, description, spec, settled));
  TakeEncodings(spec.schema(), fields.schema);
  if (!settled) {
    notes.insert(notes.end(), description.assumptions.begin(), description.assumptions.end());
    notes.insert(notes.end(), fields.notes.begin(), fields.notes.end());
  }
  Reader reader(std::move(split.source), std::move(description), std::move(fields));
  reader.NumberClassesAs(spec.schema().class_names());
  return reader;
}

// Its columns and classes are found by the names that the training split has.
absl::StatusOr<Reader> ReadLike(const Reader& train, FoundSplit split, proto::DataSpec spec) {
  constexpr std::string_view kFix = "; take both splits from the same dataset";
  std::vector<std::string> notes;
  *spec.mutable_schema() = train.schema();
  ABSL_ASSIGN_OR_RETURN(Reader reader, ReadSplit(std::move(split), spec, /*settled=*/true, notes));
  const std::string& uri = reader.description().uri;
  const std::vector<const proto::Field*> ours = FieldsOf(reader.schema());
  const std::vector<const proto::Field*> theirs = FieldsOf(train.schema());
  for (size_t i = 0; i < ours.size(); ++i) {
    const bool is_input = std::cmp_less(i, train.schema().inputs_size());
    if (is_input ? !std::ranges::equal(ours[i]->dims(), theirs[i]->dims())
                 : CountOf(ours[i]->dims()) != CountOf(theirs[i]->dims())) {
      const char* what = is_input ? "samples" : "labels";
      return storage::BadFile(
          uri, absl::StrCat("has ", what, " of ", DimsText(ours[i]->dims()), ", but the training ",
                            what, " are ", DimsText(theirs[i]->dims()), kFix));
    }
  }
  const auto bits = [](const Reader& of) {
    return std::ranges::max(of.description().columns, {}, &Column::image_bits).image_bits;
  };
  if (bits(train) != 0 && bits(reader) != 0 && train.resizer() == nullptr &&
      bits(train) != bits(reader)) {
    return storage::BadFile(
        uri, absl::StrCat("has ", bits(reader), "-bit images, but the training images are ",
                          bits(train), "-bit", kFix));
  }
  const auto& known = train.schema().class_names();
  for (const std::string& name : reader.schema().class_names()) {
    if (known.empty() || std::ranges::count(known, name) > 0) continue;
    return storage::BadFile(uri, absl::StrCat("has the class ", Quoted(name),
                                              ", which the training split lacks", kFix));
  }
  return reader;
}

absl::StatusOr<proto::Catalog> CatalogAs(proto::DataSpec spec, proto::DataSpec::Labels labels) {
  spec.set_labels(labels);
  std::vector<storage::Entry> files;
  ABSL_ASSIGN_OR_RETURN(Found found, FindSplits(spec, files));
  ABSL_ASSIGN_OR_RETURN(const StoredSplit split, AsNumbers(std::move(found.train), spec));
  return MakeCatalog(*split.source, split.description, spec);
}

std::vector<const Reader*> ReadersOf(const Dataset& dataset) {
  std::vector<const Reader*> readers;
  readers.reserve(dataset.splits.size() + 1);
  for (const Reader& reader : dataset.splits) readers.push_back(&reader);
  if (dataset.validation) readers.push_back(&*dataset.validation);
  return readers;
}

// The formats of arrays find files by themselves, such as the labels beside the features.
void AddDescribedFiles(Dataset& dataset) {
  for (const Reader* reader : ReadersOf(dataset)) {
    const Description& description = reader->description();
    std::vector<std::string> uris = {description.uri, description.labels_uri};
    for (const Selected& field : reader->selection()) {
      for (const int column : field.columns) uris.push_back(description.columns[column].uri);
    }
    for (const std::string& uri : uris) {
      if (uri.empty() || std::ranges::count(dataset.files, uri, &storage::Entry::uri) > 0) continue;
      absl::StatusOr<storage::Entry> entry = storage::Stat(uri);
      if (entry.ok() && !entry->folder) dataset.files.push_back(*std::move(entry));
    }
  }
}

}  // namespace

std::string Dataset::Version() const {
  std::string version;
  for (const storage::Entry& file : files) {
    absl::StrAppend(&version, file.uri, " ", file.version, " ", file.ctime_nanoseconds, " ");
  }
  for (const Reader* reader : ReadersOf(*this)) {
    absl::StrAppend(&version, reader->description().file_versions_crc32c, " ");
  }
  return version;
}

Reader::Reader(std::shared_ptr<const Source> source, Description description, Fields fields)
    : source_(std::move(source)), description_(std::move(description)), fields_(std::move(fields)) {
  const std::vector<std::string>& names = description_.class_names;
  if (has_classes()) fields_.schema.mutable_class_names()->Assign(names.begin(), names.end());
  if (!fields_.images.empty())
    resizer_ = std::make_shared<Resizer>(schema().resizing(), fields_.images, description_.uri);
}

Reader Reader::WithoutResizing() const {
  Reader stored = *this;
  stored.resizer_ = nullptr;
  proto::Schema& schema = stored.fields_.schema;
  for (const ImageField& image : fields_.images) {
    const std::vector<int64_t>& dims = fields_.arrangements[image.index].dims;
    (image.mask ? schema.mutable_labels(image.index - schema.inputs_size())
                : schema.mutable_inputs(image.index))
        ->mutable_dims()
        ->Assign(dims.begin(), dims.end());
  }
  return stored;
}

int64_t Reader::encoded_bytes() const {
  return std::ranges::any_of(selection(), &Selected::encoded)
             ? std::max<int64_t>(description_.encoded_bytes, 1)
             : 0;
}

bool Reader::holds_bytes(int field) const {
  return fields_.selection[field].encoded ||
         std::ranges::all_of(fields_.selection[field].columns,
                             [&](int column) { return description_.columns[column].bytes; });
}

// A class that the names lack takes the place of one that the data lacks, or else a new one.
void Reader::NumberClassesAs(const google::protobuf::RepeatedPtrField<std::string>& names) {
  std::unordered_map<std::string_view, int32_t> known;
  for (const std::string& name : names) known.emplace(name, known.size());
  const auto& own = schema().class_names();
  std::vector<bool> taken(names.size());
  for (const std::string& name : own) {
    if (known.contains(name)) taken[known[name]] = true;
  }
  if (std::ranges::count(taken, true) == 0) return;
  google::protobuf::RepeatedPtrField<std::string> merged = names;
  class_numbers_.clear();
  for (int32_t vacant = 0; const std::string& name : own) {
    if (known.contains(name)) {
      class_numbers_.push_back(known[name]);
      continue;
    }
    while (vacant < names.size() && taken[vacant]) ++vacant;
    (vacant < names.size() ? merged[vacant] : *merged.Add()) = name;
    class_numbers_.push_back(vacant++);
  }
  description_.classes = merged.size();
  *fields_.schema.mutable_class_names() = std::move(merged);
}

absl::Status Reader::Scan(int64_t piece, Source::Sink sink, int first_field) const {
  const Selection wanted(fields_.selection.begin() + first_field, fields_.selection.end());
  return source_->Scan(piece, wanted, [&](Batch run) -> absl::Status {
    Normalize(run, first_field);
    if (resizer_ == nullptr) return sink(std::move(run));
    // Small images may grow a hundredfold.
    const int64_t at_once = CeilDiv(kRunBytes, fields_.images.front().shape.size());
    for (int64_t first = 0; first < run.size; first += at_once) {
      ABSL_ASSIGN_OR_RETURN(
          Batch resized,
          resizer_->Resize(run, {.begin = first, .end = std::min(first + at_once, run.size)}));
      ABSL_RETURN_IF_ERROR(sink(std::move(resized)));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<Batch> Reader::Read(Range range, int first_field) const {
  const Selection& all = fields_.selection;
  const Selection wanted(all.begin() + first_field, all.end());
  ABSL_ASSIGN_OR_RETURN(Batch run, random_access()->Read(range, wanted));
  ABSL_CHECK_EQ(run.size, range.size());
  Normalize(run, first_field);
  if (resizer_ != nullptr) return resizer_->Resize(run, {.end = run.size});
  return run;
}

absl::Status Reader::ScanLabels(Source::Sink sink) const {
  const int inputs = schema().inputs_size();
  for (int64_t piece = 0; piece < pieces() && random_access() == nullptr; ++piece) {
    ABSL_RETURN_IF_ERROR(Scan(piece, sink, inputs));
  }
  const Selection& all = fields_.selection;
  const int64_t bytes = DecodedBytes(
      description_, {all.begin() + (description_.columns_apart ? inputs : 0), all.end()});
  const int64_t size = random_access() != nullptr ? random_access()->size() : 0;
  for (int64_t first = 0, at_once = CeilDiv(2 * kRunBytes, bytes); first < size; first += at_once) {
    ABSL_ASSIGN_OR_RETURN(Batch run,
                          Read({.begin = first, .end = std::min(first + at_once, size)}, inputs));
    ABSL_RETURN_IF_ERROR(sink(std::move(run)));
  }
  return absl::OkStatus();
}

void Reader::Normalize(Batch& run, int first_field) const {
  run.fields.insert(run.fields.begin(), first_field, Values());
  for (int field = first_field; field < std::ssize(run.fields); ++field) {
    Values& values = run.fields[field];
    const Arrangement& arrangement = fields_.arrangements[field];
    // From here on, samples are found by their sizes alone.
    ABSL_CHECK_EQ(values.size(), run.size * CountOf(arrangement.dims));
    ABSL_CHECK_EQ(std::ssize(values.images), fields_.selection[field].encoded ? run.size : 0);
    const bool is_input = field < schema().inputs_size();
    if (is_input || values.dtype == DType::kInt64) values.Narrow();
    if (!is_input) values.WidenTo(DType::kFloat32);
    arrangement.Apply(values);
    if (values.dtype != DType::kInt32 || class_numbers_.empty()) continue;
    for (int32_t& label : std::span(reinterpret_cast<int32_t*>(values.bytes.data()), run.size)) {
      if (label < std::ssize(class_numbers_)) label = class_numbers_[label];
    }
  }
}

absl::Status CheckDataSpec(const proto::DataSpec& spec) {
  if (const double share = spec.validation_split(); !(share >= 0) || share >= 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--validation-split must be a fraction between 0 and 1, such as 0.1, not ", share));
  }
  if (spec.validation_split() > 0 && !spec.validation_uri().empty() &&
      spec.validation_uri() != kNoSplit) {
    return absl::InvalidArgumentError(
        "--validation-data and --validation-split each give the validation split; pass one of "
        "them");
  }
  if (spec.label_column() == kNoLabelColumn && spec.labels() != proto::DataSpec::UNUSED) {
    return absl::InvalidArgumentError(
        "--label-column none says that there are no labels, but this job needs them; name their "
        "column");
  }
  return spec.shape().empty() ? absl::OkStatus() : ParseDims(spec.shape()).status();
}

absl::StatusOr<Dataset> OpenDataset(const proto::DataSpec& spec) {
  if (spec.schema().has_windowing())
    return absl::InvalidArgumentError("this command does not read series as windows");
  Dataset dataset;
  ABSL_ASSIGN_OR_RETURN(Found found, FindSplits(spec, dataset.files));
  ABSL_ASSIGN_OR_RETURN(FoundSplit validation, FindValidation(spec, found, dataset.files));
  dataset.notes = std::move(found.notes);
  ABSL_ASSIGN_OR_RETURN(const Reader first,
                        ReadSplit(std::move(found.train), spec, /*settled=*/false, dataset.notes));
  dataset.ambiguous_classes =
      spec.class_order() == proto::DataSpec::AUTO && first.description().ambiguous_classes;
  dataset.splits.push_back(first);
  if (found.test.source != nullptr) {
    absl::StatusOr<Reader> test = ReadLike(first, std::move(found.test), spec);
    if (!test.ok()) return spec.test_uri().empty() ? AsGuess(test.status()) : test.status();
    dataset.splits.push_back(*std::move(test));
    dataset.guessed_test = spec.test_uri().empty();
  }
  if (validation.source != nullptr) {
    absl::StatusOr<Reader> reader = ReadLike(first, std::move(validation), spec);
    if (!reader.ok() && spec.validation_uri().empty())
      return AsGuess(reader.status(), "validation");
    ABSL_ASSIGN_OR_RETURN(dataset.validation, std::move(reader));
  }
  AddDescribedFiles(dataset);
  return dataset;
}

absl::StatusOr<StoredSplit> OpenStored(proto::DataSpec spec, std::vector<storage::Entry>& files,
                                       StoredSplit* test, StoredSplit* validation) {
  if (!spec.test_only() && test == nullptr) spec.set_test_uri(kNoSplit);
  const bool bare = spec.label_column() == kNoLabelColumn ||
                    (spec.test_only() && spec.labels() == proto::DataSpec::UNUSED);
  spec.set_labels(bare ? proto::DataSpec::UNUSED : proto::DataSpec::NUMBERS);
  ABSL_ASSIGN_OR_RETURN(Found found, FindSplits(spec, files, /*as_table=*/true));
  if (test != nullptr && found.test.source != nullptr) {
    ABSL_ASSIGN_OR_RETURN(*test, AsStored(std::move(found.test)));
  }
  if (validation != nullptr && found.open_validation) {
    ABSL_ASSIGN_OR_RETURN(FoundSplit split, found.open_validation());
    if (split.source != nullptr) {
      ABSL_ASSIGN_OR_RETURN(*validation, AsStored(std::move(split)));
    }
  }
  return AsStored(std::move(found.train));
}

absl::StatusOr<proto::Catalog> ReadCatalog(proto::DataSpec spec) {
  // A test split without labels must not hide those of the training split.
  if (!spec.test_only()) spec.set_test_uri(kNoSplit);
  // Some formats look for labels only if they are needed, and then insist on them.
  absl::StatusOr<proto::Catalog> labelled = CatalogAs(spec, proto::DataSpec::NUMBERS);
  if (labelled.ok() && labelled->features().fault().empty()) return labelled;
  absl::StatusOr<proto::Catalog> bare = CatalogAs(spec, proto::DataSpec::UNUSED);
  return labelled.ok() && !(bare.ok() && bare->features().fault().empty()) ? labelled : bare;
}

int64_t LabelSize(const proto::Catalog& catalog) {
  int64_t size = 0;
  for (const proto::Catalog::Entry& label : catalog.labels()) size += CountOf(label.field().dims());
  return size;
}

}  // namespace podring
