#include "k8s/api/pod_attach.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <string>
#include <string_view>

#include "common/os/spool.h"
#include "k8s/api/url.h"

namespace podring::k8s {
namespace {

// Each of its messages starts with the number of a stream, as one byte.
constexpr const char* kAttachProtocol = "v4.channel.k8s.io";
constexpr std::string_view kStdinChannel("\0", 1);
constexpr char kStderrChannel = 2;
constexpr size_t kAttachMessageBytes = 32 << 10;
// The container may have to store its input somewhere before it answers.
constexpr absl::Duration kAttachSilence = absl::Minutes(5);

absl::Status FeedContainer(WebSocket& socket, const AttachRequest& request) {
  ABSL_RETURN_IF_ERROR(ForEachPiece(request.input, [&](std::string_view piece) -> absl::Status {
    for (size_t at = 0; at < piece.size(); at += kAttachMessageBytes) {
      ABSL_RETURN_IF_ERROR(
          socket.Send(absl::StrCat(kStdinChannel, piece.substr(at, kAttachMessageBytes))));
    }
    return absl::OkStatus();
  }));
  for (std::string heard; !absl::StrContains(heard, request.receipt);) {
    ABSL_ASSIGN_OR_RETURN(const std::string message, socket.Receive());
    if (message.starts_with(kStderrChannel)) heard.append(message, 1);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AttachToPod(Session& session, const AttachRequest& request,
                         const std::stop_token& stop) {
  ABSL_ASSIGN_OR_RETURN(const std::string path, session.Path(kPods, request.pod));
  const Query query = {{"container", request.container}, {"stdin", "true"}, {"stderr", "true"}};
  const Upgrade upgrade = {
      .protocol = kAttachProtocol, .silence = kAttachSilence, .talk = [&](WebSocket& socket) {
        return FeedContainer(socket, request);
      }};
  return Retrier(session, session.patience(), stop)
      .Call({.target = path + "/attach" + QueryString(query), .upgrade = upgrade})
      .status;
}

}  // namespace podring::k8s
