// A report is passed around, so it must not repeat the secrets of the command that made it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace podring::watch {

// Hides the user, the password and the query of each URL in the text.
std::string RedactUrls(std::string_view text);

// The words of a command, quoted for a shell. It hides the values of variables, inline pod
// templates, properties that may be secret, and what RedactUrls hides.
std::vector<std::string> RedactCommand(std::span<const std::string> words);

}  // namespace podring::watch
