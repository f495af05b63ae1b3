#pragma once

#include <absl/time/time.h>

#include <string>
#include <vector>

#include "common/lru_cache.h"
#include "proto/model.pb.h"

namespace podring {

// The models that a session has traced or imported, for as long as their files stay as they were.
class ImportCache {
 public:
  // `request` has all else that decides the result. Null if it has to be imported.
  const proto::SavedModel* Find(const std::string& request);
  // Keeps nothing if a file has changed since it may have been read.
  void Put(std::string request, std::vector<std::string> files, proto::SavedModel model,
           absl::Time read_since);

 private:
  struct Entry {
    std::vector<std::string> files;
    std::string versions;
    proto::SavedModel model;
  };

  LruCache<Entry> entries_{4};
};

}  // namespace podring
