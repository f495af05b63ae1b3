#include "models/files/pickle.h"

#include <absl/container/flat_hash_map.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <cstring>
#include <utility>

namespace podring::pickle {
namespace {

using Kind = Object::Kind;

// Bounds time and memory. A tensor takes about 35.
constexpr int kMaxOpcodes = 1 << 21;
constexpr size_t kMaxNesting = 100;
constexpr size_t kMaxGlobalBytes = 500;

// As Python's pickletools names them.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

absl::Status Damaged() {
  return absl::InvalidArgumentError("its pickle is cut short or damaged; copy or save it again");
}

absl::Status PastLimit(size_t limit, std::string_view unit) {
  return absl::InvalidArgumentError(absl::StrCat("its pickle is past the limit of ", limit, " ",
                                                 unit, "; save only the weights"));
}

// From at most eight bytes.
uint64_t LittleEndian(std::string_view bytes) {
  uint64_t number = 0;
  std::memcpy(&number, bytes.data(), bytes.size());
  return number;
}

}  // namespace

class Reader::Machine {
 public:
  Machine(Reader& owner, std::string_view& bytes, GlobalCheck check)
      : owner_(owner), bytes_(bytes), check_(check) {}

  absl::StatusOr<const Object*> Run() {
    while (owner_.opcodes_++ < kMaxOpcodes) {
      ABSL_ASSIGN_OR_RETURN(const uint64_t opcode, TakeNumber(1));
      if (opcode == kStop) return Pop();
      ABSL_RETURN_IF_ERROR(Execute(static_cast<Opcode>(opcode)));
    }
    return PastLimit(kMaxOpcodes, "opcodes");
  }

 private:
  absl::Status Execute(Opcode opcode) {
    switch (opcode) {
      case kProto:
        return Take(1).status();
      case kFrame:
        return Take(8).status();
      case kMark:
        marks_.push_back(stack_.size());
        return marks_.size() > kMaxNesting ? PastLimit(kMaxNesting, "levels") : absl::OkStatus();
      case kNone:
        return Push({});
      case kBinFloat:
        ABSL_RETURN_IF_ERROR(Take(8).status());
        return Push({});
      case kNewFalse:
      case kNewTrue:
        return Push({.kind = Kind::kInteger, .integer = opcode == kNewTrue ? 1 : 0});
      case kBinInt1:
      case kBinInt2:
        return PushInteger(Take(opcode == kBinInt1 ? 1 : 2), /*is_signed=*/false);
      case kBinInt:
      case kLong1:
        return PushInteger(opcode == kBinInt ? Take(4) : TakeCounted(1), /*is_signed=*/true);
      case kShortBinBytes:
      case kShortBinString:
      case kShortBinUnicode:
        return PushText(TakeCounted(1));
      case kBinBytes:
      case kBinString:
      case kBinUnicode:
        return PushText(TakeCounted(4));
      case kEmptyDict:
        return Push({.kind = Kind::kDictionary});
      case kEmptyList:
      case kEmptySet:
      case kEmptyTuple:
        return Push({.kind = Kind::kSequence});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return PushSequence(PopItems(opcode - kTuple1 + 1));
      case kTuple:
      case kFrozenSet:
        return PushSequence(PopToMark());
      case kAppend:
        return Extend(PopItems(1), Kind::kSequence);
      case kAppends:
      case kAddItems:
        return Extend(PopToMark(), Kind::kSequence);
      case kSetItem:
        return Extend(PopItems(2), Kind::kDictionary);
      case kSetItems:
        return Extend(PopToMark(), Kind::kDictionary);
      case kBinPut:
      case kLongBinPut:
        return Remember(TakeNumber(opcode == kBinPut ? 1 : 4));
      case kMemoize:
        return Remember(memo_.size());
      case kBinGet:
      case kLongBinGet:
        return Recall(TakeNumber(opcode == kBinGet ? 1 : 4));
      case kGlobal: {
        ABSL_ASSIGN_OR_RETURN(const std::string_view module, TakeLine());
        ABSL_ASSIGN_OR_RETURN(const std::string_view name, TakeLine());
        return PushGlobal(module, name);
      }
      case kStackGlobal: {
        ABSL_ASSIGN_OR_RETURN(const Object* name, Pop(Kind::kText));
        ABSL_ASSIGN_OR_RETURN(const Object* module, Pop(Kind::kText));
        return PushGlobal(module->text, name->text);
      }
      case kNewObj:
      case kReduce: {
        ABSL_ASSIGN_OR_RETURN(const Object* arguments, Pop(Kind::kSequence));
        ABSL_ASSIGN_OR_RETURN(const Object* callee, Pop(Kind::kGlobal));
        return Push({.kind = Kind::kCall, .text = callee->text, .arguments = arguments});
      }
      case kBinPersId: {
        ABSL_ASSIGN_OR_RETURN(const Object* id, Pop(Kind::kSequence));
        return Push({.kind = Kind::kPersistent, .arguments = id});
      }
      case kBuild:  // Sets attributes, which are not kept.
        return Pop().status();
      default:
        return Damaged();
    }
  }

  absl::StatusOr<std::string_view> Take(uint64_t size) {
    if (size > bytes_.size()) return Damaged();
    return std::exchange(bytes_, bytes_.substr(size)).substr(0, size);
  }

  absl::StatusOr<uint64_t> TakeNumber(int size) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view digits, Take(size));
    return LittleEndian(digits);
  }

  // Bytes that follow their count.
  absl::StatusOr<std::string_view> TakeCounted(int count_size) {
    ABSL_ASSIGN_OR_RETURN(const uint64_t size, TakeNumber(count_size));
    return Take(size);
  }

  absl::StatusOr<std::string_view> TakeLine() {
    ABSL_ASSIGN_OR_RETURN(const std::string_view line, Take(bytes_.find('\n')));
    bytes_.remove_prefix(1);
    return line;
  }

  absl::Status Push(Object object) {
    stack_.push_back(&owner_.objects_.emplace_back(std::move(object)));
    return absl::OkStatus();
  }

  absl::Status PushInteger(const absl::StatusOr<std::string_view>& digits, bool is_signed) {
    ABSL_RETURN_IF_ERROR(digits.status());
    if (digits->size() > sizeof(int64_t)) return Push({});
    const int unused_bits = is_signed && !digits->empty() ? 64 - 8 * std::ssize(*digits) : 0;
    const auto shifted = static_cast<int64_t>(LittleEndian(*digits) << unused_bits);
    return Push({.kind = Kind::kInteger, .integer = shifted >> unused_bits});
  }

  absl::Status PushText(const absl::StatusOr<std::string_view>& text) {
    return text.ok() ? Push({.kind = Kind::kText, .text = *text}) : text.status();
  }

  absl::Status PushSequence(absl::StatusOr<std::vector<const Object*>> items) {
    return items.ok() ? Push({.kind = Kind::kSequence, .items = *std::move(items)})
                      : items.status();
  }

  absl::Status PushGlobal(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > kMaxGlobalBytes) return Damaged();
    const std::string& whole = owner_.global_names_.emplace_back(absl::StrCat(module, ".", name));
    ABSL_RETURN_IF_ERROR(check_(whole));
    return Push({.kind = Kind::kGlobal, .text = whole});
  }

  // The objects above the last mark.
  size_t available() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  absl::StatusOr<const Object*> Pop() {
    if (available() == 0) return Damaged();
    const Object* top = stack_.back();
    stack_.pop_back();
    return top;
  }

  absl::StatusOr<const Object*> Pop(Kind kind) {
    return available() > 0 && stack_.back()->kind == kind ? Pop() : Damaged();
  }

  absl::StatusOr<std::vector<const Object*>> PopItems(size_t count) {
    if (count > available()) return Damaged();
    std::vector<const Object*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  absl::StatusOr<std::vector<const Object*>> PopToMark() {
    if (marks_.empty()) return Damaged();
    absl::StatusOr<std::vector<const Object*>> items = PopItems(available());
    marks_.pop_back();
    return items;
  }

  // Adds to the container on top of the stack.
  absl::Status Extend(const absl::StatusOr<std::vector<const Object*>>& items, Kind kind) {
    if (!items.ok() || available() == 0) return Damaged();
    Object& container = *stack_.back();
    const bool fits =
        kind == Kind::kSequence
            ? container.kind == kind
            : (container.kind == kind || container.kind == Kind::kCall) && items->size() % 2 == 0;
    if (!fits) return Damaged();
    container.items.insert(container.items.end(), items->begin(), items->end());
    return absl::OkStatus();
  }

  absl::Status Remember(const absl::StatusOr<uint64_t>& key) {
    if (!key.ok() || available() == 0) return Damaged();
    memo_[*key] = stack_.back();
    return absl::OkStatus();
  }

  absl::Status Recall(const absl::StatusOr<uint64_t>& key) {
    if (!key.ok() || !memo_.contains(*key)) return Damaged();
    stack_.push_back(memo_.at(*key));
    return absl::OkStatus();
  }

  Reader& owner_;
  std::string_view& bytes_;
  GlobalCheck check_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;  // Sizes of the stack.
  absl::flat_hash_map<uint64_t, Object*> memo_;
};

absl::StatusOr<const Object*> Reader::Read(std::string_view& bytes, GlobalCheck check) {
  return Machine(*this, bytes, check).Run();
}

}  // namespace podring::pickle
