#include "models/files/torch_weights.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "common/os/spool.h"
#include "common/range.h"
#include "common/tensor_type.h"
#include "models/files/pickle.h"
#include "models/files/zip.h"

namespace podring {
namespace {

using pickle::Object;
using safetensors::Quote;
using Kind = Object::Kind;
using Entries = std::vector<std::pair<const Object*, const Object*>>;

constexpr size_t kMaxTensors = 3'500;  // Within what a safetensors header may list.
constexpr size_t kMaxNameBytes = 1'000;
constexpr size_t kMaxRank = 8;
constexpr int kMaxWrappers = 3;

constexpr std::string_view kZipMagic = "PK\x03\x04";
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kSaveAgain = "; write it with torch.save(model.state_dict(), path)";

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr auto kTensorMakers = std::to_array<std::string_view>(
    {"torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"});
constexpr auto kParameterMakers = std::to_array<std::string_view>(
    {"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state",
     "torch.nn.parameter.Parameter"});
// What a checkpoint may have beside its state dict.
constexpr auto kPlainData = std::to_array<std::string_view>(
    {kOrderedDict, "collections.Counter", "__builtin__.set", "builtins.set", "_codecs.encode",
     "torch.Size", "torch.device"});
constexpr auto kStorageTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"FloatStorage", DType::kFloat32},
    {"DoubleStorage", DType::kFloat64},
    {"HalfStorage", DType::kFloat16},
    {"BFloat16Storage", DType::kBFloat16},
    {"LongStorage", DType::kInt64},
    {"IntStorage", DType::kInt32},
    {"ShortStorage", DType::kInt16},
    {"CharStorage", DType::kInt8},
    {"ByteStorage", DType::kUInt8},
    {"BoolStorage", DType::kBool},
    {"ComplexFloatStorage", DType::kComplex64},
});

template <typename... Words>
absl::Status Refusal(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status Damaged(std::string_view part) {
  return Refusal(part, " is cut short or damaged; copy or save it again");
}

bool IsAmong(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

DType StorageType(std::string_view global) {
  if (!absl::ConsumePrefix(&global, "torch.")) return DType::kUnknown;
  absl::ConsumePrefix(&global, "cuda.");
  for (const auto& [name, dtype] : kStorageTypes) {
    if (name == global) return dtype;
  }
  return DType::kUnknown;
}

absl::Status CheckGlobal(std::string_view name) {
  if (IsAmong(name, kTensorMakers) || IsAmong(name, kParameterMakers) ||
      IsAmong(name, kPlainData) || StorageType(name) != DType::kUnknown) {
    return absl::OkStatus();
  }
  return Refusal("holds more than plain tensors: its pickle needs ", Quote(name),
                 ", and podring runs no pickled code", kSaveAgain);
}

bool IsCallOf(const Object& object, std::span<const std::string_view> names) {
  return object.kind == Kind::kCall && IsAmong(object.text, names);
}

// The call that makes the object's values, or null if it is no tensor or parameter.
const Object* AsTensor(const Object* object) {
  if (IsCallOf(*object, kParameterMakers) && !object->arguments->items.empty())
    object = object->arguments->items.front();
  return IsCallOf(*object, kTensorMakers) ? object : nullptr;
}

// None unless it is a dictionary.
Entries EntriesOf(const Object& object) {
  Entries entries;
  const bool ordered = IsCallOf(object, std::array{kOrderedDict});
  if (!ordered && object.kind != Kind::kDictionary) return entries;
  // Python 2 passes a list of pairs.
  if (ordered && !object.arguments->items.empty()) {
    for (const Object* pair : object.arguments->items.front()->items) {
      if (pair->items.size() == 2) entries.emplace_back(pair->items[0], pair->items[1]);
    }
  }
  for (size_t i = 0; i < object.items.size(); i += 2)
    entries.emplace_back(object.items[i], object.items[i + 1]);
  return entries;
}

bool IsStateDict(const Entries& entries) {
  return !entries.empty() && std::ranges::all_of(entries, [](const auto& entry) {
    return entry.first->kind == Kind::kText && AsTensor(entry.second) != nullptr;
  });
}

// The entry of a checkpoint that has a usual name for the weights, or null.
const Object* Unwrap(const Entries& entries) {
  for (const std::string_view name : {"state_dict", "model_state_dict", "model"}) {
    for (const auto& [key, value] : entries) {
      const bool is_dictionary =
          value->kind == Kind::kDictionary || IsCallOf(*value, std::array{kOrderedDict});
      if (key->text == name && is_dictionary) return value;
    }
  }
  return nullptr;
}

absl::StatusOr<Entries> FindStateDict(const Object* object) {
  for (int depth = 0; object != nullptr && depth <= kMaxWrappers; ++depth) {
    Entries entries = EntriesOf(*object);
    if (IsStateDict(entries)) return entries;
    object = Unwrap(entries);
  }
  return Refusal(
      "holds no dictionary of only tensors, either by itself or under 'state_dict', "
      "'model_state_dict' or 'model'",
      kSaveAgain);
}

std::optional<int64_t> AsSize(const Object* object) {
  if (object->kind != Kind::kInteger || object->integer < 0) return std::nullopt;
  return object->integer;
}

std::optional<std::vector<int64_t>> AsSizes(const Object* object) {
  if (object->kind != Kind::kSequence || object->items.size() > kMaxRank) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Object* item : object->items) {
    if (!AsSize(item)) return std::nullopt;
    sizes.push_back(item->integer);
  }
  return sizes;
}

// What a persistent id says: ("storage", type, key, device, count), and in the legacy format a
// view.
struct StorageId {
  static std::optional<StorageId> Of(const Object& object) {
    if (object.kind != Kind::kPersistent) return std::nullopt;
    const std::vector<const Object*>& id = object.arguments->items;
    if (id.size() < 5 || id[2]->kind != Kind::kText) return std::nullopt;
    const DType dtype = StorageType(id[1]->text);
    const bool is_view = id.size() > 5 && id[5]->items.size() == 3;
    const std::optional<int64_t> offset = is_view ? AsSize(id[5]->items[1]) : 0;
    if (dtype == DType::kUnknown || !offset) return std::nullopt;
    return StorageId{.dtype = dtype, .key = id[2]->text, .offset = *offset};
  }

  DType dtype;
  std::string_view key;
  int64_t offset;  // In values.
};

// A file's pickle, and the bytes that its tensors view.
struct Archive {
  pickle::Reader reader;
  absl::Cord bytes;  // Flat. The objects and the storages lie in it.
  const Object* root = nullptr;
  std::map<std::string, Range, std::less<>> storages;  // By key.
};

absl::Status OpenZip(std::string_view file, Archive& archive) {
  std::map<std::string, Range> members;
  Spool spool;
  int64_t end = 0;
  ABSL_RETURN_IF_ERROR(
      ScanTorchZip(file, [&](const std::string& name, size_t offset, std::string_view piece) {
        spool.Append(piece);
        end += std::ssize(piece);
        members[name] = {.begin = end - static_cast<int64_t>(offset + piece.size()), .end = end};
      }));
  ABSL_ASSIGN_OR_RETURN(archive.bytes, spool.Finish());
  if (members.contains("constants.pkl") || members.contains("archive_format")) {
    return Refusal("is a whole model of TorchScript or torch.export; pass it as --model");
  }
  if (!members.contains("data.pkl")) return Refusal("is a zip without data.pkl", kSaveAgain);
  const auto contents = [&, all = archive.bytes.Flatten()](const std::string& name) {
    return all.substr(members[name].begin, members[name].size());
  };
  if (contents("byteorder") == "big") {
    return Refusal("is big-endian; load and save it on a little-endian machine");
  }
  for (const auto& [name, range] : members) {
    if (std::string_view key = name; absl::ConsumePrefix(&key, "data/"))
      archive.storages.emplace(key, range);
  }
  std::string_view pickled = contents("data.pkl");
  ABSL_ASSIGN_OR_RETURN(archive.root, archive.reader.Read(pickled, CheckGlobal));
  return absl::OkStatus();
}

// Five pickles: a magic number, a version, the writer's machine, the object and its storages' keys.
// Each storage then follows its count of values, whose size only the object's references tell.
absl::Status OpenLegacy(const absl::Cord& file, Archive& archive) {
  constexpr size_t kMostBeforeMagic = 11;  // A protocol's number and a frame.
  archive.bytes = file;
  const std::string_view all = archive.bytes.Flatten();
  if (all.substr(0, kMostBeforeMagic + kLegacyMagic.size()).find(kLegacyMagic) == all.npos) {
    return Refusal("is a pickle that torch.save did not write", kSaveAgain);
  }
  std::string_view rest = all;
  std::array<const Object*, 5> pickles{};
  for (const Object*& object : pickles) {
    ABSL_ASSIGN_OR_RETURN(object, archive.reader.Read(rest, CheckGlobal));
  }
  archive.root = pickles[3];
  std::map<std::string_view, DType> types;
  for (const Object& object : archive.reader.objects()) {
    if (const std::optional<StorageId> id = StorageId::Of(object)) {
      if (id->key.size() > kMaxNameBytes) return Damaged("it");
      types.emplace(id->key, id->dtype);
    }
  }
  for (const Object* key : pickles[4]->items) {
    uint64_t count = 0;
    if (!types.contains(key->text) || rest.size() < sizeof count) return Damaged("it");
    std::memcpy(&count, rest.data(), sizeof count);
    rest.remove_prefix(sizeof count);
    const int64_t value_bytes = SizeOf(types.at(key->text));
    if (count > rest.size() / value_bytes) return Damaged("it");
    const int64_t begin = rest.data() - all.data();
    const int64_t size = static_cast<int64_t>(count) * value_bytes;
    archive.storages.emplace(key->text, Range{.begin = begin, .end = begin + size});
    rest.remove_prefix(size);
  }
  return absl::OkStatus();
}

// A tensor's values, which all lie within its storage.
struct View {
  bool IsRowMajor() const {
    int64_t stride = 1;
    for (size_t axis = dims.size(); count > 0 && axis-- > 0; stride *= dims[axis]) {
      if (dims[axis] > 1 && strides[axis] != stride) return false;
    }
    return true;
  }

  DType dtype;
  std::vector<int64_t> dims;
  std::vector<int64_t> strides;  // In values.
  int64_t count = 1;
  int64_t start = 0;  // The first value's place in Archive::bytes.
};

// `call` has the arguments (storage, offset, size, stride, requires_grad, hooks, metadata), or the
// first four or six. Metadata marks a lazy negation or conjugate, which is not applied here.
std::optional<View> ViewOf(const Object& call, const Archive& archive) {
  const std::vector<const Object*>& arguments = call.arguments->items;
  if (arguments.size() < 4 || (arguments.size() > 6 && !arguments[6]->items.empty()))
    return std::nullopt;
  const std::optional<StorageId> id = StorageId::Of(*arguments[0]);
  const std::optional<int64_t> offset = AsSize(arguments[1]);
  const std::optional<std::vector<int64_t>> dims = AsSizes(arguments[2]);
  const std::optional<std::vector<int64_t>> strides = AsSizes(arguments[3]);
  if (!id || !offset || !dims || !strides || dims->size() != strides->size()) return std::nullopt;
  const auto storage = archive.storages.find(id->key);
  if (storage == archive.storages.end()) return std::nullopt;

  View view = {.dtype = id->dtype, .dims = *dims, .strides = *strides};
  if (std::ranges::count(view.dims, 0) > 0) {
    view.count = 0;
    return view;
  }
  // The values of the storage that lie beyond the last one reached so far.
  int64_t room = storage->second.size() / SizeOf(view.dtype) - 1;
  const auto advance = [&](int64_t steps, int64_t stride) {
    int64_t distance = 0;
    return !__builtin_mul_overflow(steps, stride, &distance) && distance <= room &&
           (room -= distance) >= 0;
  };
  if (!advance(1, id->offset) || !advance(1, *offset)) return std::nullopt;
  for (size_t axis = 0; axis < view.dims.size(); ++axis) {
    if (!advance(view.dims[axis] - 1, view.strides[axis]) ||
        __builtin_mul_overflow(view.count, view.dims[axis], &view.count)) {
      return std::nullopt;
    }
  }
  view.start = storage->second.begin + (id->offset + *offset) * SizeOf(view.dtype);
  return view;
}

// Appends the values whose indices before `axis` lead to `first`, in row-major order.
void Gather(const View& view, size_t axis, const char* first, std::string& values) {
  const int64_t size = SizeOf(view.dtype);
  if (axis == view.dims.size()) {
    values.append(first, size);
    return;
  }
  for (int64_t index = 0; index < view.dims[axis]; ++index)
    Gather(view, axis + 1, first + index * view.strides[axis] * size, values);
}

absl::StatusOr<safetensors::Tensors> TensorsOf(Archive& archive) {
  ABSL_ASSIGN_OR_RETURN(const Entries entries, FindStateDict(archive.root));
  if (entries.size() > kMaxTensors) {
    return Refusal("is past the limit of ", kMaxTensors, " tensors; save only the model's weights");
  }
  const std::string_view all = archive.bytes.Flatten();
  // For copies. A stride of 0 lets a few bytes stand for any number of values.
  int64_t room = 4 * std::ssize(all) + kMostUnspooledBytes;
  safetensors::Tensors tensors;
  for (const auto& [key, value] : entries) {
    const std::optional<View> view = ViewOf(*AsTensor(value), archive);
    if (!view || key->text.size() > kMaxNameBytes) return Damaged("tensor " + Quote(key->text));
    safetensors::Tensor& tensor = tensors[std::string(key->text)];
    tensor = {.dtype = std::string(NameOf(view->dtype)), .shape = view->dims};
    if (view->IsRowMajor()) {
      tensor.data = archive.bytes.Subcord(view->start, view->count * SizeOf(view->dtype));
      continue;
    }
    if (view->count > room / SizeOf(view->dtype)) {
      return Refusal("tensor ", Quote(key->text),
                     " is far larger than the file; call .contiguous() on it before saving");
    }
    room -= view->count * SizeOf(view->dtype);
    std::string values;
    Gather(*view, 0, all.data() + view->start, values);
    tensor.data = std::move(values);
  }
  return tensors;
}

bool IsTar(const absl::Cord& bytes) {
  constexpr size_t kMagicOffset = 257;
  return bytes.Subcord(kMagicOffset, kMagicOffset).StartsWith("ustar");
}

}  // namespace

bool IsTorchFile(const absl::Cord& bytes) {
  // The length of a safetensors header may begin as any magic number does.
  if (bytes.Subcord(sizeof(uint64_t), 1) == "{") return false;
  return bytes.StartsWith(kZipMagic) || bytes.StartsWith("\x80") || IsTar(bytes);
}

absl::StatusOr<safetensors::Tensors> ParseTorchWeights(absl::Cord bytes) {
  Archive archive;
  if (bytes.StartsWith(kZipMagic)) {
    ABSL_RETURN_IF_ERROR(OpenZip(bytes.Flatten(), archive));
  } else if (!bytes.StartsWith("\x80") && IsTar(bytes)) {
    return Refusal(
        "is a tar file, as the first releases of PyTorch wrote; load it, and save it anew");
  } else {
    ABSL_RETURN_IF_ERROR(OpenLegacy(bytes, archive));
  }
  return TensorsOf(archive);
}

}  // namespace podring
