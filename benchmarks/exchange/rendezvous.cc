#include "benchmarks/exchange/rendezvous.h"

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>

#include "common/os/steady_clock.h"
#include "common/rpc/credentials.h"

namespace podring::exchange {

void Rendezvous::AddOptions(CLI::App& app) {
  app.add_option("folder", folder, "An empty folder that the ranks share")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--rank", rank)->required()->check(CLI::NonNegativeNumber);
  app.add_option("--ranks", ranks)->check(CLI::PositiveNumber);
  app.add_option("--host", host, "This rank's IPv4 address")->check(CLI::ValidIPV4);
}

void Rendezvous::Publish(const std::string& name, const std::string& text) const {
  const std::filesystem::path partial = folder / (name + ".partial");
  ABSL_QCHECK(std::ofstream(partial) << text << std::flush) << "cannot write " << partial;
  std::filesystem::rename(partial, folder / name);
}

std::string Rendezvous::Await(const std::string& name) const {
  const absl::Time deadline = SteadyNow() + absl::Minutes(1);
  while (!std::filesystem::exists(folder / name)) {
    ABSL_QCHECK(SteadyNow() < deadline) << "no other rank has written " << folder / name;
    absl::SleepFor(absl::Milliseconds(10));
  }
  std::ifstream file(folder / name);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string Rendezvous::Credentials() const {
  if (rank == 0) Publish("credentials", NewJobCredentials().value());
  return Await("credentials");
}

void Rendezvous::Finish(std::span<const double> seconds) const {
  const auto name = [](int of) { return absl::StrCat("seconds-", of, ".json"); };
  Publish(name(rank), nlohmann::json(seconds).dump());
  for (int other = 0; other < ranks; ++other) Await(name(other));
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace podring::exchange
