#include "k8s/api/url.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <curl/curl.h>

#include <memory>

namespace podring::k8s {
namespace {

std::string TakeString(char* text) {
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text == nullptr ? "" : text;
}

}  // namespace

absl::StatusOr<ServerUrl> ServerUrl::Parse(const std::string& text) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  const CURLUcode result = curl_url_set(url.get(), CURLUPART_URL, text.c_str(),
                                        CURLU_DEFAULT_SCHEME | CURLU_DISALLOW_USER);
  const auto part = [&](CURLUPart which) {
    char* value = nullptr;
    curl_url_get(url.get(), which, &value, CURLU_DEFAULT_PORT);
    return TakeString(value);
  };
  // The text is not quoted, since it may hold a password.
  const auto refuse = [](std::string_view cause) {
    return absl::InvalidArgumentError(
        absl::StrCat("the API server's address is wrong (", cause, "); write https://HOST:PORT"));
  };
  if (result != CURLUE_OK) return refuse(curl_url_strerror(result));
  ServerUrl server = {.scheme = part(CURLUPART_SCHEME),
                      .host = absl::AsciiStrToLower(part(CURLUPART_HOST)),
                      .port = part(CURLUPART_PORT),
                      .prefix = part(CURLUPART_PATH)};
  if (server.scheme != "https" && server.scheme != "http") return refuse("it is not HTTP");
  if (text.find_first_of("?#") != text.npos) return refuse("it has a query or a fragment");
  while (server.prefix.ends_with('/')) server.prefix.pop_back();
  return server;
}

std::string ServerUrl::ToString() const {
  return absl::StrCat(scheme, "://", host, ":", port, prefix);
}

bool ServerUrl::IsLoopback() const {
  in_addr address{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && host.starts_with("127."));
}

std::string UrlEscape(std::string_view text) {
  const std::string terminated(text);
  return TakeString(curl_easy_escape(nullptr, terminated.c_str(), terminated.size()));
}

std::string QueryString(const Query& query) {
  std::string text;
  for (const auto& [key, value] : query) {
    if (!value.empty()) {
      absl::StrAppend(&text, text.empty() ? "?" : "&", key, "=", UrlEscape(value));
    }
  }
  return text;
}

}  // namespace podring::k8s
