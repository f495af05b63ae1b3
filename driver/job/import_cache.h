#pragma once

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
  void Put(std::string request, std::vector<std::string> files, proto::SavedModel model);

 private:
  struct Entry {
    std::vector<std::string> files;
    std::string versions;
    proto::SavedModel model;
  };

  LruCache<Entry> entries_{4};
};

}  // namespace podring
