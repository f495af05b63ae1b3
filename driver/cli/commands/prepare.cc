#include "driver/cli/commands/prepare.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <random>

#include "common/text/counted.h"
#include "data/discovery/prepared_layout.h"
#include "data/prepare/survey.h"
#include "driver/cli/console/progress_display.h"
#include "driver/job/job_spec.h"

namespace podring {
namespace {

absl::StatusOr<proto::Destination> MakeDestination(const Launcher& launcher,
                                                   const PrepareCommand& command) {
  proto::Destination destination;
  ABSL_ASSIGN_OR_RETURN(*destination.mutable_input(),
                        MakeDataSpec("--input", command.input, command.reading));
  destination.set_uri(command.output);
  destination.mutable_formats()->Add(command.formats.begin(), command.formats.end());
  destination.set_partitions(command.partitions.value_or(launcher.options().context.num_executors));
  destination.set_overwrite(command.overwrite);
  destination.set_run_id(absl::StrCat(absl::Hex(std::random_device()(), absl::kZeroPad8)));
  ABSL_RETURN_IF_ERROR(FormatsOf(destination).status());
  if (destination.partitions() < 1 || destination.partitions() > kMaxPartitions) {
    return absl::InvalidArgumentError(
        absl::StrCat("--num-partitions must be from 1 to ", kMaxPartitions));
  }
  if (launcher.on_kubernetes() && !launcher.ExecutorsSee(command.output)) {
    return storage::BadFile(command.output,
                            "is on none of the executors' volumes, so it would end with their "
                            "pods; pass a --volume, or an s3:// or nfs:// URI");
  }
  return destination;
}

absl::Status Convert(const Launcher& launcher, const proto::Destination& destination) {
  const proto::DataSpec& input = destination.input();
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Coordinator> coordinator, launcher.Start());
  ABSL_RETURN_IF_ERROR(coordinator->ClaimDestination(destination));

  PhaseDisplay reading("reading");
  ABSL_ASSIGN_OR_RETURN(const std::vector<proto::Surveyed> shares,
                        coordinator->Survey(input, [&](const proto::Progress& progress) {
                          reading.Advance(progress.fraction());
                        }));
  reading.Clear();
  ABSL_ASSIGN_OR_RETURN(const proto::Preparation plan,
                        PlanPreparation(shares, input.uri(), destination));
  const proto::Surveyed& survey = plan.survey();
  for (const std::string& note : survey.notes()) spdlog::info("{}", note);
  const proto::Schema& schema = survey.schema();
  spdlog::info("read {} training and {} test samples of {}", SamplesIn(survey.splits(0)),
               survey.splits_size() > 1 ? SamplesIn(survey.splits(1)) : 0,
               schema.labels().empty()
                   ? Counted(schema.inputs_size() + survey.table().columns_size(), "column")
                   : absl::StrCat(ShapeOf(schema.inputs(0)), " in ", survey.classes(), " classes"));

  PhaseDisplay writing("writing");
  ABSL_RETURN_IF_ERROR(coordinator->WriteParts(
      plan, [&](const proto::Progress& progress) { writing.Advance(progress.fraction()); }));
  writing.Clear();
  ABSL_RETURN_IF_ERROR(coordinator->Publish(plan));
  ABSL_ASSIGN_OR_RETURN(const std::vector<OutputFormat> formats, FormatsOf(destination));
  for (const OutputFormat& format : formats) {
    spdlog::info("wrote {}", storage::Join(destination.uri(), format.folder));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckPrepare(const Launcher& launcher, const PrepareCommand& command) {
  return MakeDestination(launcher, command).status();
}

ExitCode Prepare(const Launcher& launcher, const PrepareCommand& command) {
  const absl::StatusOr<proto::Destination> destination = MakeDestination(launcher, command);
  if (!destination.ok()) return RefuseOrFail(destination.status());
  const absl::Status prepared = Convert(launcher, *destination);
  if (prepared.ok()) return kSucceeded;

  const ExitCode code = RefuseOrFail(prepared);
  // A server may be what failed, and a volume may be out of reach. There the next run clears up.
  if (!launcher.on_kubernetes() && !storage::IsRemote(command.output)) {
    storage::Remove(StagingRoot(*destination)).IgnoreError();
  }
  return code;
}

}  // namespace podring
