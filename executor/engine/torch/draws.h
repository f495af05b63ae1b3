// Where the random numbers of ATen's operations come from.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <mutex>

#include "common/random.h"
#include "common/range.h"
#include "proto/graph.pb.h"

namespace podring::libtorch {

// While it exists, what `call` draws on this thread follows from `key`.
//
// Dropout's masks, also those within attention and recurrent layers, come straight from the key.
// That is many times faster than ATen's generator, of which all threads must also share one.
class KeyedDraws {
 public:
  // `samples` are those of the batch that the call gets.
  KeyedDraws(const proto::Call& call, RandomKey key, Range samples);

 private:
  c10::impl::IncludeDispatchKeyGuard own_masks_;
  std::unique_lock<std::mutex> generator_;
};

}  // namespace podring::libtorch
