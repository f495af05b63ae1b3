#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <string>
#include <utility>

namespace podring {

// The few values that were used last.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  // Null if it has none. Valid until the next Put.
  const Value* Find(const std::string& key) {
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &found->second;
  }

  void Put(std::string key, Value value) {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.first == key; });
    entries_.emplace_front(std::move(key), std::move(value));
    if (entries_.size() > capacity_) entries_.pop_back();
  }

 private:
  using Entry = std::pair<std::string, Value>;

  size_t capacity_;
  std::list<Entry> entries_;  // The latest first.
};

}  // namespace podring
