// Reads Python's pickles of protocols 2 to 5 as data. Nothing is imported or called: a global stays
// a name, and a call stays a description of itself.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace podring::pickle {

// Objects may be shared and may form cycles, so whoever walks them bounds the depth.
struct Object {
  enum class Kind : uint8_t {
    kOther,  // None, a float, or an integer of more than 64 bits.
    kInteger,
    kText,  // Or bytes.
    kSequence,
    kDictionary,
    kGlobal,
    kCall,
    kPersistent,  // A reference to something outside the pickle.
  };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  std::string_view
      text;  // Also of a global, and of a call of one, as in "collections.OrderedDict".
  // Of a sequence. A dictionary has its keys and values in turn, and so may the result of a call.
  std::vector<const Object*> items;
  const Object* arguments = nullptr;  // A sequence: those of a call, or a persistent id.
};

// Owns the objects of the pickles that it reads. Their bytes must outlive it.
class Reader {
 public:
  using GlobalCheck = absl::FunctionRef<absl::Status(std::string_view name)>;

  // Consumes one pickle from the start of `bytes`, and stops at the first global that `check`
  // refuses. Any other fault is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
  absl::StatusOr<const Object*> Read(std::string_view& bytes, GlobalCheck check);

  // Of all pickles so far.
  const std::deque<Object>& objects() const { return objects_; }

 private:
  class Machine;

  std::deque<Object> objects_;
  std::deque<std::string> global_names_;
  int opcodes_ = 0;  // Of all pickles, since their objects stay.
};

}  // namespace podring::pickle
