#include "data/prepare/survey.h"

#include <absl/status/status_macros.h>

#include <array>
#include <mutex>
#include <numeric>
#include <vector>

#include "common/os/parallel.h"
#include "data/joinable_crc.h"
#include "data/labels.h"
#include "storage/uri.h"

namespace podring {
namespace {

// As floats, since the type of the whole is not yet known.
void AddToSum(Samples run, JoinableCrc& sum) {
  run.Widen();
  const size_t size = run.floats().size() / run.labels.size();
  for (size_t i = 0; i < run.labels.size(); ++i) {
    sum.Add<int32_t>({&run.labels[i], 1});
    sum.Add<float>(run.floats().subspan(i * size, size));
  }
}

absl::Status Count(const Reader& reader, const Share& share, int64_t all_pieces,
                   proto::Census& census) {
  const Range pieces = share.Of(reader.pieces());
  census.mutable_piece_samples()->resize(static_cast<int>(pieces.size()), 0);
  std::mutex mutex;
  std::vector<JoinableCrc> sums(pieces.size());
  const auto count_piece = [&](int64_t index) -> absl::Status {
    ABSL_RETURN_IF_ERROR(reader.Scan(pieces.begin + index, [&](const Samples& run) {
      AddToSum(run, sums[index]);
      const std::scoped_lock lock(mutex);
      census.mutable_piece_samples()->at(static_cast<int>(index)) += run.size();
      for (const int32_t label : run.labels) ++(*census.mutable_label_counts())[label];
      if (run.type == ValueType::kFloat) census.set_floats(true);
      return absl::OkStatus();
    }));
    share.advance(1.0 / all_pieces);
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(ParallelFor(pieces.size(), share.threads, count_piece));
  JoinableCrc whole;
  for (const JoinableCrc& sum : sums) whole.Append(sum);
  census.set_crc32c(whole.value);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<proto::Surveyed> Survey(const Dataset& dataset, const Share& share) {
  proto::Surveyed surveyed;
  *surveyed.mutable_shape() = dataset.shape().ToProto();
  surveyed.mutable_class_names()->Add(dataset.class_names().begin(), dataset.class_names().end());
  surveyed.mutable_notes()->Add(dataset.notes.begin(), dataset.notes.end());
  surveyed.set_classes(dataset.train().description().classes.value_or(0));
  surveyed.set_sixteen_bit(dataset.train().description().image_bits == 16);
  int64_t pieces = 0;
  for (const Reader& reader : dataset.splits) pieces += reader.pieces();
  for (const Reader& reader : dataset.splits) {
    ABSL_RETURN_IF_ERROR(Count(reader, share, pieces, *surveyed.add_splits()));
  }
  return surveyed;
}

absl::StatusOr<proto::Preparation> PlanPreparation(std::span<const proto::Surveyed> shares,
                                                   const std::string& uri,
                                                   const proto::Destination& destination) {
  proto::Preparation plan;
  *plan.mutable_destination() = destination;
  proto::Surveyed& whole = *plan.mutable_survey() = shares.front();
  for (proto::Census& split : *whole.mutable_splits()) split.Clear();

  std::array<LabelCounts, 2> labels;
  if (whole.splits().empty() || whole.splits_size() > std::ssize(labels)) {
    return absl::InternalError("an executor surveyed the wrong number of splits");
  }
  const int64_t summed_bytes = (Shape::FromProto(whole.shape()).size() + 1) * sizeof(float);
  for (const proto::Surveyed& share : shares) {
    if (share.splits_size() != whole.splits_size() ||
        Shape::FromProto(share.shape()) != Shape::FromProto(whole.shape())) {
      return storage::BadFile(uri, "is not the same for all executors; give them the same files");
    }
    for (int split = 0; split < share.splits_size(); ++split) {
      const proto::Census& census = share.splits(split);
      whole.mutable_splits(split)->mutable_piece_samples()->MergeFrom(census.piece_samples());
      JoinableCrc sum = {.value = whole.splits(split).crc32c()};
      sum.Append({.value = census.crc32c(), .bytes = SamplesIn(census) * summed_bytes});
      whole.mutable_splits(split)->set_crc32c(sum.value);
      for (const auto& [label, samples] : census.label_counts()) {
        if (label < 0 || label >= kMaxClasses) {
          return absl::InternalError("an executor counted a label that is out of range");
        }
        labels.at(split).Add(label, samples);
      }
      if (census.floats()) plan.set_floats(true);
    }
  }
  Description input = {.uri = uri};
  if (whole.classes() > 0) input.classes = whole.classes();
  ABSL_ASSIGN_OR_RETURN(const int classes, ClassesOf(input, labels[0]));
  ABSL_RETURN_IF_ERROR(CheckLabels(input, labels[1], classes));
  whole.set_classes(classes);
  return plan;
}

int64_t SamplesIn(const proto::Census& split) {
  return std::reduce(split.piece_samples().begin(), split.piece_samples().end());
}

}  // namespace podring
