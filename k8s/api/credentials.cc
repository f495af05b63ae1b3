#include "k8s/api/credentials.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>

#include <algorithm>

#include "k8s/api/small_file.h"

namespace podring::k8s {

absl::StatusOr<Identity> Credentials::Current(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!obtained_.wait(lock, stop, [this] { return !obtaining_; })) {
    return absl::CancelledError("cancelled");
  }
  if (absl::Now() < cached_.expiry) return cached_.identity;

  obtaining_ = true;
  lock.unlock();
  const absl::StatusOr<IssuedIdentity> fresh = Obtain(stop);
  lock.lock();
  obtaining_ = false;
  obtained_.notify_all();
  if (fresh.ok()) {
    cached_ = *fresh;
  } else if (user_.token_file.empty() || cached_.identity.token.empty()) {
    return fresh.status();
  }  // Else the file is being replaced, and its last token is good for a while yet.
  return cached_.identity;
}

void Credentials::Reject(const Identity& identity) {
  const std::lock_guard lock(mutex_);
  if (identity == cached_.identity) cached_.expiry = absl::InfinitePast();
}

absl::StatusOr<IssuedIdentity> Credentials::Obtain(const std::stop_token& stop) const {
  IssuedIdentity issued = {.identity = user_.identity};
  std::string& token = issued.identity.token;
  std::string source;
  if (user_.plugin) {
    ABSL_ASSIGN_OR_RETURN(issued, RunPlugin(*user_.plugin, stop));
  } else if (!user_.token_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(token, ReadSmallFile(user_.token_file));
    issued.expiry = absl::Now() + token_file_period_;
    source = user_.token_file + ": ";
  }
  token = std::string(absl::StripAsciiWhitespace(absl::StripPrefix(token, "\xEF\xBB\xBF")));
  // It goes into a header.
  if (!std::ranges::all_of(token, absl::ascii_isgraph) || (token.empty() && !source.empty())) {
    return absl::InvalidArgumentError(
        absl::StrCat(source, "the token is not one word of ASCII; give the token alone"));
  }
  return issued;
}

}  // namespace podring::k8s
