#pragma once

#include <optional>
#include <string>
#include <vector>

namespace podring::k8s {

// What the user said of the cluster and the credentials. What is empty comes from the kubeconfig,
// or without one from the pod that this process runs in.
struct Access {
  std::string server;  // https://HOST:PORT
  std::string kubeconfig;
  std::string context;
  std::string name_space;
  std::string ca_file;
  std::string client_certificate_file;
  std::string client_key_file;
  std::string token;
  std::string token_file;
  // What a kubeconfig's exec plugin inherits, each as NAME=VALUE. Default: this process's.
  std::optional<std::vector<std::string>> plugin_environment;
};

}  // namespace podring::k8s
