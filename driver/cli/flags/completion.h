// Shell completion. The shell's script asks the program, so it never goes out of date.
#pragma once

#include <CLI/CLI.hpp>
#include <span>
#include <string>
#include <string_view>

#include "driver/cli/flags/flags.h"

namespace podring {

// Followed by the words up to the cursor, it prints the candidates for the last.
inline constexpr std::string_view kCompleteCommand = "__complete";

// From a shell's name to its script.
Syntax<std::string_view> CompletionScripts();

// One on each line. With none, the shell offers files.
std::string Completions(const CLI::App& root, std::span<const std::string> words);

}  // namespace podring
