// What the command line says of itself, beyond its flags.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace podring {

// The innermost command that was named, and how it is spelt.
struct NamedCommand {
  explicit NamedCommand(const CLI::App& root);

  const CLI::App* app;
  std::string spelling;
};

// With examples.
std::string HelpText(const CLI::App& root);

// "unknown argument 'WORD'", with the flag or command that was probably meant.
std::string UnknownArgument(const CLI::App& root, const std::string& word);

}  // namespace podring
