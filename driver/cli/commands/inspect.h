#pragma once

#include <optional>
#include <string>

#include "driver/cli/console/outcome.h"
#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

struct InspectCommand {
  std::string data;
  DataOptions reading;
  std::string contact_sheet;
  std::string schema_file;  // To write.
  bool overwrite = false;
  std::optional<proto::DataSpec::Labels> labels;  // By default, whichever they look like.
  bool brief = false;
};

// Reads the dataset in this process, and describes it on standard output.
ExitCode Inspect(const InspectCommand& command);

}  // namespace podring
