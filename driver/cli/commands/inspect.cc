#include "driver/cli/commands/inspect.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <thread>
#include <vector>

#include "common/text/counted.h"
#include "common/text/flag_checks.h"
#include "data/dataset.h"
#include "data/inspect/contact_sheet.h"
#include "data/inspect/statistics.h"
#include "data/own_inputs.h"
#include "data/photos/probe.h"
#include "data/series/calendar.h"
#include "driver/cli/commands/inspect_table.h"
#include "driver/cli/console/text_table.h"
#include "driver/job/data_glance.h"
#include "driver/job/job_spec.h"
#include "driver/job/series_source.h"
#include "driver/job/table_survey.h"
#include "storage/storage.h"

namespace podring {
namespace {

constexpr int kMostThreads = 8;
constexpr int kMostListedClasses = 100;

// A table with a column for each split.
class SplitTable {
 public:
  explicit SplitTable(const std::vector<Statistics>& splits) : splits_(splits) {
    rows_.front().resize(splits.size() + 1);
  }

  void Add(const std::string& title, const std::function<std::string(const Statistics&)>& cell) {
    std::vector<std::string>& row = rows_.emplace_back(1, title);
    for (const Statistics& split : splits_) {
      row.push_back(split.labels.samples() > 0 ? cell(split) : "-");
    }
  }

  void AddMoment(const std::string& title, double (*of)(const Moments&), double unit) {
    Add(title, [&](const Statistics& split) {
      return absl::StrJoin(split.channels, " ", [&](std::string* out, const Moments& channel) {
        absl::StrAppendFormat(out, "%.6g", of(channel) / unit);
      });
    });
  }

  void AddOfLabels(const std::string& title, double (*of)(const Moments&)) {
    Add(title, [&](const Statistics& split) { return absl::StrFormat("%.6g", of(split.numbers)); });
  }

  void Print() const { PrintTable(rows_); }

 private:
  const std::vector<Statistics>& splits_;
  TextRows rows_ = {{"", "train", "test"}};
};

void Print(const Dataset& dataset, const std::vector<Statistics>& splits, int classes) {
  const bool bytes = std::ranges::none_of(splits, &Statistics::floats);
  const auto& class_names = dataset.schema().class_names();
  absl::PrintF("format   %s\nshape    %v\nvalues   %s\n", dataset.train().description().format,
               ShapeOf(dataset.schema().inputs(0)), bytes ? "bytes" : "floats");
  const int64_t numbers = TargetSize(dataset.schema());
  if (numbers > 0) {
    absl::PrintF("labels   %s\n\n", Counted(numbers, "number"));
  } else {
    absl::PrintF("classes  %d\n\n", classes);
  }

  SplitTable table(splits);
  table.Add("samples",
            [](const Statistics& split) { return absl::StrCat(split.labels.samples()); });
  const auto mean = [](const Moments& of) { return of.mean; };
  const auto deviation = [](const Moments& of) { return of.deviation(); };
  table.AddMoment("least", [](const Moments& of) -> double { return of.least; }, 1);
  table.AddMoment("most", [](const Moments& of) -> double { return of.most; }, 1);
  table.AddMoment("mean", mean, 1);
  table.AddMoment("deviation", deviation, 1);
  if (bytes) {  // As torchvision's Normalize takes them.
    table.AddMoment("mean / 255", mean, 255);
    table.AddMoment("deviation / 255", deviation, 255);
  }
  if (numbers > 0) {
    table.AddOfLabels("least label", [](const Moments& of) -> double { return of.least; });
    table.AddOfLabels("most label", [](const Moments& of) -> double { return of.most; });
    table.AddOfLabels("mean label", mean);
    table.AddOfLabels("label deviation", deviation);
  }
  for (int label = 0; label < std::min(classes, kMostListedClasses); ++label) {
    std::string title = absl::StrCat("class ", label);
    if (label < std::ssize(class_names)) {
      absl::StrAppend(&title, " ", absl::Utf8SafeCEscape(class_names[label]));
    }
    table.Add(title, [label](const Statistics& split) {
      const std::vector<int64_t>& counts = split.labels.counts();
      const int64_t count = label < std::ssize(counts) ? counts[label] : 0;
      return absl::StrFormat("%d %5.1f%%", count, 100.0 * count / split.labels.samples());
    });
  }
  table.Print();
  if (classes > kMostListedClasses) {
    const auto [least, most] = std::ranges::minmax(splits.front().labels.counts());
    absl::PrintF("and %d more classes; each has %d to %d training samples\n",
                 classes - kMostListedClasses, least, most);
  }
}

absl::Status CheckWritable(std::string_view flag, const std::string& file, bool overwrite,
                           const proto::DataSpec& data) {
  ABSL_RETURN_IF_ERROR(CheckSparesInputs(flag, file, {.data = data}));
  const absl::StatusOr<storage::Entry> old = storage::Stat(file);
  if (absl::IsInternal(old.status())) return old.status();
  if (!old.ok() || old->folder || overwrite) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat(file, " already exists; pass --overwrite or choose another ", flag));
}

void PrintBrief(const proto::Catalog& catalog) {
  if (catalog.features().fault().empty()) {
    absl::PrintF("shape    %v\n", ShapeOf(catalog.features().field()));
  }
  if (catalog.labels().empty()) absl::PrintF("labels   none\n");
  for (const proto::Catalog::Entry& label : catalog.labels()) {
    absl::PrintF(
        "labels   %s, from %.8g to %.8g%s\n",
        Counted(ShapeOf(label.field()).size(), label.whole() ? "whole number" : "real number"),
        label.least(), label.most(), label.classes() ? ", which can be a class" : "");
  }
}

absl::Status PrintWindows(const InspectCommand& command, const proto::DataSpec& spec) {
  ABSL_RETURN_IF_ERROR(
      CheckApplies(command.schema_file.empty() ? "--contact-sheet" : "--write-schema",
                   !command.schema_file.empty() || !command.contact_sheet.empty(),
                   /*applies=*/false, "data without --window"));
  ABSL_ASSIGN_OR_RETURN(const proto::TableCensus census, SurveyWindows(TableSurveyor(), spec));
  const proto::Windowing& windowing = census.windowing();
  absl::PrintF("step     %s\nshape    %dx%d\nlabels   %dx%d\nsamples  %d\n\n",
               StepText(windowing.calendar()), windowing.window(), windowing.features_size(),
               windowing.horizon(), windowing.labels_size(), census.windows());
  TextRows rows = {{"column", "use", "mean", "deviation"}};
  for (int i = 0; const proto::Windowing::Feature& feature : windowing.features()) {
    const bool label = std::ranges::count(windowing.labels(), i++) > 0;
    rows.push_back({absl::Utf8SafeCEscape(feature.rule().name()), label ? "label" : "feature",
                    absl::StrFormat("%.6g", feature.mean()),
                    absl::StrFormat("%.6g", feature.deviation())});
  }
  PrintTable(rows, /*text_columns=*/2);
  return absl::OkStatus();
}

absl::Status GlanceAndPrint(const InspectCommand& command) {
  ABSL_ASSIGN_OR_RETURN(
      const proto::DataSpec spec,
      MakeDataSpec("--data", command.data, command.reading, proto::DataSpec::UNUSED));
  if (spec.has_windowing()) return PrintWindows(command, spec);
  ABSL_ASSIGN_OR_RETURN(const proto::Catalog catalog,
                        CatalogOfData(spec, TableSurveyor(), proto::SurveyTable::ZOO));
  PrintBrief(catalog);
  return absl::OkStatus();
}

// A table of arrays has no single input, so each is shown as one.
void SettleFields(const InspectCommand& command, proto::DataSpec& spec) {
  const proto::Catalog catalog = ReadCatalog(spec).value_or(proto::Catalog());
  const bool classes =
      catalog.labels().empty() || (catalog.labels_size() == 1 && catalog.labels(0).classes());
  spec.set_labels(
      command.labels.value_or(classes ? proto::DataSpec::CLASSES : proto::DataSpec::NUMBERS));
  if (catalog.features().fault().empty() || !spec.schema().inputs().empty() ||
      catalog.columns_size() < 2)
    return;
  for (const proto::Catalog::Entry& column : catalog.columns()) {
    proto::Field& input = *spec.mutable_schema()->add_inputs();
    input.set_name(column.field().name());
    *input.mutable_columns() = column.field().columns();
  }
}

absl::Status PrintSamples(const InspectCommand& command, proto::DataSpec spec) {
  SettleFields(command, spec);
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset, OpenDataset(spec));
  const bool drawing = !command.contact_sheet.empty();
  if (drawing) {
    ABSL_RETURN_IF_ERROR(
        CheckWritable("--contact-sheet", command.contact_sheet, command.overwrite, spec));
  }
  if (drawing && ShapeOf(dataset.schema().inputs(0)).plane() == 1) {
    return storage::BadFile(
        command.data,
        "has flat rows, which make no contact sheet; pass --shape if they are images");
  }

  const int threads = std::clamp<int>(std::thread::hardware_concurrency(), 1, kMostThreads);
  std::vector<Statistics> splits;
  for (const Reader& reader : dataset.splits) {
    ABSL_ASSIGN_OR_RETURN(Statistics statistics,
                          Measure(reader, threads, drawing && splits.empty()));
    splits.push_back(std::move(statistics));
  }
  int classes = 0;
  if (spec.labels() == proto::DataSpec::CLASSES) {
    ABSL_ASSIGN_OR_RETURN(classes, ClassesOf(dataset.train().description(), splits.front().labels));
    ABSL_RETURN_IF_ERROR(
        CheckLabels(dataset.splits.back().description(), splits.back().labels, classes));
  }
  for (const std::string& note : dataset.notes) spdlog::info("{}", note);
  for (const std::string& line : SchemaLines(dataset.schema())) spdlog::info("{}", line);
  Print(dataset, splits, classes);
  if (!drawing) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::string png,
                        ContactSheet(splits.front(), ShapeOf(dataset.schema().inputs(0))));
  return storage::WriteFile(command.contact_sheet, png);
}

// Photos of mixed sizes are measured at one size, so that a user can learn theirs.
absl::Status PrintSamplesOfAnySize(const InspectCommand& command, proto::DataSpec spec) {
  constexpr int kSide = 224;
  absl::Status as_stored = PrintSamples(command, spec);
  if (!absl::IsInvalidArgument(as_stored) || spec.has_resizing()) return as_stored;
  spec.mutable_resizing()->set_height(kSide);
  spec.mutable_resizing()->set_width(kSide);
  proto::DataSpec settled = spec;
  SettleFields(command, settled);
  const absl::StatusOr<Dataset> dataset = OpenDataset(settled);
  if (!dataset.ok() || !dataset->train().selection().front().encoded) return as_stored;
  const Reader& train = dataset->train();
  const std::vector<ProbedImage> probed =
      ProbeImages(train.source(), train.selection().front().columns.front());
  const auto differ = [](const ProbedImage& a, const ProbedImage& b) { return a.size != b.size; };
  if (std::ranges::adjacent_find(probed, differ) == probed.end()) return as_stored;

  const auto span = [&](int ImageSize::* side) {
    const auto [least, most] =
        std::ranges::minmax(probed, {}, [&](const ProbedImage& image) { return image.size.*side; });
    return absl::StrCat(least.size.*side, " to ", most.size.*side);
  };
  absl::PrintF("sizes    %s wide and %s high, going by %d photos; below as with --resize %dx%d\n",
               span(&ImageSize::width), span(&ImageSize::height), probed.size(), kSide, kSide);
  return PrintSamples(command, spec);
}

absl::Status ReadAndPrint(const InspectCommand& command) {
  ABSL_ASSIGN_OR_RETURN(const proto::DataSpec spec,
                        MakeDataSpec("--data", command.data, command.reading));
  if (spec.has_windowing()) return PrintWindows(command, spec);
  const bool writes = !command.schema_file.empty();
  if (writes) {
    ABSL_RETURN_IF_ERROR(
        CheckWritable("--write-schema", command.schema_file, command.overwrite, spec));
  }
  ABSL_ASSIGN_OR_RETURN(const proto::TableCensus census,
                        TableSurveyor().Survey(spec, proto::SurveyTable::DEFAULT));
  const auto has_gaps = [](const proto::TableCensus::Column& column) {
    return column.missing() > 0 || column.shortest() != column.longest();
  };
  const bool plain = !census.only_raw() && spec.rules().empty() &&
                     std::ranges::none_of(census.columns(), has_gaps);
  if ((plain && !writes) || census.columns().empty()) {
    ABSL_RETURN_IF_ERROR(PrintSamplesOfAnySize(command, spec));
    if (writes)
      return storage::BadFile(
          command.data, "is no table, so it has no schema to write; leave out --write-schema");
    if (!census.tabular()) return absl::OkStatus();
    absl::PrintF("\n");
  }
  PrintColumnsOf(census);
  if (writes) {
    ABSL_RETURN_IF_ERROR(storage::WriteFile(command.schema_file, SchemaFileOf(census, spec)));
    spdlog::info("wrote {}", command.schema_file);
  }
  for (const proto::TableCensus::Column& column : census.columns()) {
    if (!column.fault().empty()) return absl::InvalidArgumentError(column.fault());
  }
  return absl::OkStatus();
}

}  // namespace

ExitCode Inspect(const InspectCommand& command) {
  const absl::Status status = command.brief ? GlanceAndPrint(command) : ReadAndPrint(command);
  return status.ok() ? kSucceeded : RefuseOrFail(status);
}

}  // namespace podring
