#pragma once

#include <absl/status/status.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace podring::k8s {

MATCHER_P2(Fails, code, words, "") {
  return arg.code() == code && arg.message().find(words) != std::string_view::npos &&
         arg.message().find('\n') == std::string_view::npos;
}

inline auto Refused(const std::string& words) {
  return Fails(absl::StatusCode::kInvalidArgument, words);
}

// Gives each test an empty home folder, and hides any cluster that this machine knows of.
class HomeTest : public testing::Test {
 public:
  ~HomeTest() override { std::filesystem::remove_all(home_); }

 protected:
  HomeTest() {
    if (mkdtemp(home_.data()) == nullptr) ADD_FAILURE() << "cannot make " << home_;
    setenv("HOME", home_.c_str(), 1);
    for (const char* name : {"KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"}) {
      unsetenv(name);
    }
  }

  std::string Write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = std::filesystem::path(home_) / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  std::string home_ = testing::TempDir() + "podring-XXXXXX";
};

}  // namespace podring::k8s
