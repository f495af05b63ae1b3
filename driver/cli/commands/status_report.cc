#include "driver/cli/commands/status_report.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <array>
#include <nlohmann/json.hpp>

namespace podring {
namespace {

using k8s::JobStatus;
using nlohmann::ordered_json;

const char* StateName(JobStatus::State state) {
  constexpr std::array kNames = {"Pending", "Running", "Succeeded", "Failed"};
  return kNames[static_cast<int>(state)];
}

const char* StateName(const k8s::PodState& pod) {
  if (pod.exit_code == 0) return "Succeeded";
  constexpr std::array kNames = {"Queued", "Starting", "Running", "Failed"};
  return kNames[static_cast<int>(pod.phase)];
}

std::string ProblemOf(const k8s::PodState& pod) {
  return pod.exit_code == 0 ? "" : std::string(pod.problem.message());
}

ordered_json TextOrNull(const std::string& text) {
  return text.empty() ? ordered_json() : ordered_json(text);
}

}  // namespace

std::string StatusText(std::span<const ListedJob> jobs) {
  std::string text;
  for (const auto& [job, status] : jobs) {
    absl::StrAppendFormat(&text, "%s  %s  created %s  name %s\n", job.id(), StateName(status.state),
                          k8s::TextAt(job.root(), {"metadata", "creationTimestamp"}),
                          k8s::Json(job.name()).dump());
    if (!status.error.empty()) {
      const std::string what =
          status.exit_code ? absl::StrFormat("exit code %d", *status.exit_code) : "waiting";
      absl::StrAppendFormat(&text, "  %s: %s\n", what, status.error);
    }
    for (const JobStatus::Pod& pod : status.pods) {
      const std::string problem = ProblemOf(pod.state);
      // The line above has the driver's.
      const bool told = problem.empty() || problem == status.error ||
                        (!status.error.empty() && pod.state.last_words == status.error);
      absl::StrAppendFormat(&text, "  %s  %s\n", pod.name,
                            told ? absl::AsciiStrToLower(StateName(pod.state)) : problem);
    }
  }
  return text;
}

std::string StatusJson(std::span<const ListedJob> jobs) {
  ordered_json entries = ordered_json::array();
  for (const auto& [job, status] : jobs) {
    ordered_json pods = ordered_json::array();
    for (const JobStatus::Pod& pod : status.pods) {
      pods.push_back({{"name", pod.name},
                      {"role", pod.is_executor ? "executor" : "driver"},
                      {"node", TextOrNull(pod.node)},
                      {"state", StateName(pod.state)},
                      {"message", TextOrNull(ProblemOf(pod.state))}});
    }
    entries.push_back(
        {{"id", job.id()},
         {"name", job.name()},
         {"namespace", k8s::TextAt(job.root(), {"metadata", "namespace"})},
         {"state", StateName(status.state)},
         {"created", k8s::TextAt(job.root(), {"metadata", "creationTimestamp"})},
         {"finished", TextOrNull(k8s::TextAt(job.ending(), {"lastTransitionTime"}))},
         {"exit_code", status.exit_code ? ordered_json(*status.exit_code) : ordered_json()},
         {"error", TextOrNull(status.error)},
         {"pods", pods}});
  }
  return ordered_json({{"format_version", 1}, {"jobs", entries}}).dump(2) + "\n";
}

}  // namespace podring
