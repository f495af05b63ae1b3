#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <span>
#include <string>

namespace podring::exchange {

// How the ranks of one run find each other: through files in a private folder that they share.
struct Rendezvous {
  std::filesystem::path folder;
  int rank = 0;
  int ranks = 2;
  std::string host = "127.0.0.1";  // This rank's.

  void AddOptions(CLI::App& app);

  // A reader finds all of the text or no file.
  void Publish(const std::string& name, const std::string& text) const;
  std::string Await(const std::string& name) const;

  // The same for every rank.
  std::string Credentials() const;

  // Writes seconds-RANK.json, and exits once every rank has, so that none loses a peer too soon.
  [[noreturn]] void Finish(std::span<const double> seconds) const;
};

}  // namespace podring::exchange
