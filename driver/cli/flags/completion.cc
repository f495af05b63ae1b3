#include "driver/cli/flags/completion.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <vector>

namespace podring {
namespace {

constexpr std::string_view kBashScript = R"(_podring() {
  mapfile -t COMPREPLY < <("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _podring podring
)";

constexpr std::string_view kZshScript = R"script(_podring() {
  local -a found=(${(f)"$(${words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _podring podring
)script";

constexpr std::string_view kFishScript = R"(function __podring_complete
  set -l words (commandline -opc)
  set -l current (commandline -ct)
  $words[1] __complete $words[2..-1] "$current" 2>/dev/null
end
complete -c podring -a '(__podring_complete)'
)";

// A placeholder such as "auto|none|MEAN/STD" lists the choices in lower case.
std::vector<std::string> ChoicesOf(const CLI::Option& option) {
  const std::string placeholder = option.get_type_name();
  return absl::StrSplit(absl::StripSuffix(placeholder, ",..."), '|', [](std::string_view word) {
    return !word.empty() && std::ranges::none_of(word, absl::ascii_isupper);
  });
}

std::vector<std::string> Candidates(const CLI::App& app, const std::string& previous,
                                    std::string_view word) {
  const CLI::Option* flag = previous.starts_with('-') ? app.get_option_no_throw(previous) : nullptr;
  if (flag != nullptr && flag->get_expected_max() > 0) return ChoicesOf(*flag);
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group().empty()) continue;  // Hidden.
    if (option->get_positional() && !word.starts_with('-')) {
      std::ranges::copy(ChoicesOf(*option), std::back_inserter(names));
    }
    for (const std::string& name : option->get_lnames()) {
      if (word.starts_with('-')) names.push_back("--" + name);
    }
  }
  return names;
}

}  // namespace

Syntax<std::string_view> CompletionScripts() {
  return OneOf<std::string_view>(
      {{"bash", kBashScript}, {"zsh", kZshScript}, {"fish", kFishScript}});
}

std::string Completions(const CLI::App& root, std::span<const std::string> words) {
  if (words.empty()) return "";
  const CLI::App* app = &root;
  std::string previous;
  for (const std::string& word : words.first(words.size() - 1)) {
    if (const CLI::App* command = app->get_subcommand_no_throw(word)) app = command;
    // Bash makes a word of the = after a flag.
    if (word != "=") previous = word;
  }
  std::string word = words.back() == "=" ? "" : words.back();
  // Zsh and fish leave it within the word, which they replace whole.
  std::string head;
  if (const size_t equals = word.find('='); word.starts_with("--") && equals != word.npos) {
    previous = word.substr(0, equals);
    head = previous + "=";
    word.erase(0, head.size());
  }
  std::string lines;
  for (const std::string& candidate : Candidates(*app, previous, word)) {
    if (candidate.starts_with(word)) absl::StrAppend(&lines, head, candidate, "\n");
  }
  return lines;
}

}  // namespace podring
