#include "data/formats/arrow/cells.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <string_view>
#include <utility>
#include <vector>

namespace podring {
namespace {

using Kind = ParquetColumn::Kind;
using ArrayPtr = std::shared_ptr<arrow::Array>;

constexpr int8_t kSparkSparse = 0;

const arrow::DataType* StorageOf(const arrow::DataType* type) {
  if (type->id() != arrow::Type::EXTENSION) return type;
  return static_cast<const arrow::ExtensionType*>(type)->storage_type().get();
}

ArrayPtr StorageOf(const ArrayPtr& array) {
  if (array->type_id() != arrow::Type::EXTENSION) return array;
  return static_cast<const arrow::ExtensionArray&>(*array).storage();
}

bool IsList(arrow::Type::type id) {
  return id == arrow::Type::LIST || id == arrow::Type::LARGE_LIST ||
         id == arrow::Type::FIXED_SIZE_LIST;
}

bool IsSparkVector(const arrow::StructType& type) {
  const auto has = [&](const char* name, arrow::Type::type id) {
    const std::shared_ptr<arrow::Field> field = type.GetFieldByName(name);
    return field != nullptr && field->type()->id() == id;
  };
  const auto has_list = [&](const char* name, arrow::Type::type id) {
    return has(name, arrow::Type::LIST) &&
           type.GetFieldByName(name)->type()->field(0)->type()->id() == id;
  };
  return has("type", arrow::Type::INT8) && has("size", arrow::Type::INT32) &&
         has_list("indices", arrow::Type::INT32) && has_list("values", arrow::Type::DOUBLE);
}

template <typename T>
std::span<const uint8_t> BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(T)};
}

// Takes a column apart, one level of nesting at a time.
class Flattener {
 public:
  explicit Flattener(int64_t first_row) : first_row_(first_row) {}

  absl::StatusOr<ParquetCells> Flatten(const ArrayPtr& array) && {
    ABSL_RETURN_IF_ERROR(Take(array));
    return std::move(cells_);
  }

 private:
  absl::Status Take(const ArrayPtr& wrapped) {
    const ArrayPtr array = StorageOf(wrapped);
    ABSL_RETURN_IF_ERROR(CheckNulls(*array));
    switch (array->type_id()) {
      case arrow::Type::LIST:
        return TakeLists(static_cast<const arrow::ListArray&>(*array));
      case arrow::Type::LARGE_LIST:
        return TakeLists(static_cast<const arrow::LargeListArray&>(*array));
      case arrow::Type::FIXED_SIZE_LIST:
        return TakeLists(static_cast<const arrow::FixedSizeListArray&>(*array));
      case arrow::Type::BINARY:
        return TakeBlobs(static_cast<const arrow::BinaryArray&>(*array));
      case arrow::Type::LARGE_BINARY:
        return TakeBlobs(static_cast<const arrow::LargeBinaryArray&>(*array));
      case arrow::Type::BINARY_VIEW:
        return TakeBlobs(static_cast<const arrow::BinaryViewArray&>(*array));
      case arrow::Type::FIXED_SIZE_BINARY:
        return TakeBlobs(static_cast<const arrow::FixedSizeBinaryArray&>(*array));
      case arrow::Type::STRUCT:
        return TakeStructs(static_cast<const arrow::StructArray&>(*array));
      case arrow::Type::BOOL:
        return TakeBooleans(static_cast<const arrow::BooleanArray&>(*array));
      default:
        return TakeNumbers(*array);
    }
  }

  // `index` is that of an element at the current level.
  absl::Status Fault(int64_t index, std::string_view complaint) const {
    return absl::InvalidArgumentError(
        absl::StrCat("row ", first_row_ + index / per_row_, " ", complaint));
  }

  absl::Status CheckNulls(const arrow::Array& array) const {
    if (array.null_count() == 0) return absl::OkStatus();
    int64_t index = 0;
    while (array.IsValid(index)) ++index;
    return Fault(index, "has a null; fill it in or drop the row");
  }

  // Adds a dimension, if each of `count` elements has the same length.
  absl::Status Descend(int64_t count, absl::FunctionRef<int64_t(int64_t)> length_of) {
    const int64_t length = length_of(0);
    if (length <= 0) return Fault(0, "has no values; fill it in or drop the row");
    if (length > kMaxFeatures / per_row_) {
      return Fault(0, absl::StrCat("has over ", kMaxFeatures, " values; use fewer features"));
    }
    for (int64_t i = 1; i < count; ++i) {
      if (length_of(i) == length) continue;
      return Fault(i, absl::StrCat("has ", length_of(i), " values where row ", first_row_, " has ",
                                   length, "; give every row the same number"));
    }
    cells_.dims.push_back(length);
    per_row_ *= length;
    return absl::OkStatus();
  }

  template <typename Lists>
  absl::Status TakeLists(const Lists& lists) {
    ABSL_RETURN_IF_ERROR(Descend(lists.length(), [&](int64_t i) { return lists.value_length(i); }));
    return Take(lists.values()->Slice(lists.value_offset(0), lists.length() * cells_.dims.back()));
  }

  template <typename Blobs>
  absl::Status TakeBlobs(const Blobs& blobs) {
    for (int64_t i = 0; i < blobs.length(); ++i) cells_.blobs.push_back(blobs.GetView(i));
    return absl::OkStatus();
  }

  absl::Status TakeStructs(const arrow::StructArray& structs) {
    if (KindOf(*structs.type()) == Kind::kImage) return Take(structs.GetFieldByName("bytes"));
    return TakeSparkVectors(structs);
  }

  absl::Status TakeSparkVectors(const arrow::StructArray& vectors) {
    const auto types = std::static_pointer_cast<arrow::Int8Array>(vectors.GetFieldByName("type"));
    const auto sizes = std::static_pointer_cast<arrow::Int32Array>(vectors.GetFieldByName("size"));
    const auto indices =
        std::static_pointer_cast<arrow::ListArray>(vectors.GetFieldByName("indices"));
    const auto values =
        std::static_pointer_cast<arrow::ListArray>(vectors.GetFieldByName("values"));
    const auto& all_indices = static_cast<const arrow::Int32Array&>(*indices->values());
    const auto& all_values = static_cast<const arrow::DoubleArray&>(*values->values());
    const auto sparse = [&](int64_t row) { return types->Value(row) == kSparkSparse; };
    ABSL_RETURN_IF_ERROR(CheckNulls(*types));
    ABSL_RETURN_IF_ERROR(CheckNulls(*values));
    ABSL_RETURN_IF_ERROR(Descend(vectors.length(), [&](int64_t row) -> int64_t {
      if (!sparse(row)) return values->value_length(row);
      return sizes->IsValid(row) ? sizes->Value(row) : 0;
    }));
    // Batches are sized by the first row of the dataset, so this takes a far longer row.
    if (vectors.length() * per_row_ > kMaxFeatures) {
      return Fault(0, "has more values than the first row; give every row the same number");
    }

    const int64_t size = per_row_;
    const auto dense = std::make_shared<std::vector<double>>(vectors.length() * size);
    for (int64_t row = 0; row < vectors.length(); ++row) {
      const auto malformed = [&] {
        return Fault(row * size, "is a corrupt vector; write it again");
      };
      if (sparse(row) && indices->value_length(row) != values->value_length(row)) {
        return malformed();
      }
      for (int i = 0; i < values->value_length(row); ++i) {
        const int64_t value = values->value_offset(row) + i;
        const int64_t index = indices->value_offset(row) + i;
        if (all_values.IsNull(value) || (sparse(row) && all_indices.IsNull(index))) {
          return malformed();
        }
        const int64_t place = sparse(row) ? all_indices.Value(index) : i;
        if (place < 0 || place >= size) return malformed();
        (*dense)[row * size + place] = all_values.Value(value);
      }
    }
    cells_.type = {.kind = NumberType::Kind::kFloat, .bytes = sizeof(double)};
    cells_.numbers = BytesOf(*dense);
    cells_.owner = dense;
    return absl::OkStatus();
  }

  absl::Status TakeBooleans(const arrow::BooleanArray& bits) {
    const auto bytes = std::make_shared<std::vector<uint8_t>>(bits.length());
    for (int64_t i = 0; i < bits.length(); ++i) (*bytes)[i] = bits.Value(i) ? 1 : 0;
    cells_.numbers = *bytes;
    cells_.owner = bytes;
    return absl::OkStatus();
  }

  absl::Status TakeNumbers(const arrow::Array& array) {
    if (arrow::is_floating(array.type_id())) cells_.type.kind = NumberType::Kind::kFloat;
    if (arrow::is_signed_integer(array.type_id())) cells_.type.kind = NumberType::Kind::kSigned;
    const int bytes = cells_.type.bytes = array.type()->byte_width();
    cells_.numbers = {array.data()->GetValues<uint8_t>(1, array.offset() * bytes),
                      static_cast<size_t>(array.length() * bytes)};
    return absl::OkStatus();
  }

  int64_t first_row_;
  int64_t per_row_ = 1;  // Elements at the current level.
  ParquetCells cells_;
};

}  // namespace

Kind KindOf(const arrow::DataType& type) {
  const arrow::DataType& stored = *StorageOf(&type);
  const arrow::Type::type id = stored.id();
  if (id == arrow::Type::BOOL || arrow::is_integer(id) || arrow::is_floating(id)) {
    return Kind::kNumber;
  }
  if (arrow::is_decimal(id)) return Kind::kDecimal;
  if (id == arrow::Type::DATE32 || id == arrow::Type::DATE64 || id == arrow::Type::TIMESTAMP)
    return Kind::kDate;
  if (id == arrow::Type::NA || arrow::is_string(id) || id == arrow::Type::STRING_VIEW)
    return Kind::kText;
  if (arrow::is_binary(id) || id == arrow::Type::BINARY_VIEW ||
      id == arrow::Type::FIXED_SIZE_BINARY) {
    return Kind::kBinary;
  }
  if (id == arrow::Type::DICTIONARY) {
    const Kind values = KindOf(*static_cast<const arrow::DictionaryType&>(stored).value_type());
    return values == Kind::kText ? Kind::kText : Kind::kOther;
  }
  if (IsList(id)) {
    const arrow::DataType& element = *StorageOf(stored.field(0)->type().get());
    const Kind kind = KindOf(element);
    const bool numeric = kind == Kind::kNumber || (kind == Kind::kArray && IsList(element.id()));
    return numeric ? Kind::kArray : kind == Kind::kText ? Kind::kTextList : Kind::kOther;
  }
  if (id == arrow::Type::STRUCT) {
    const auto& fields = static_cast<const arrow::StructType&>(stored);
    const std::shared_ptr<arrow::Field> bytes = fields.GetFieldByName("bytes");
    if (bytes != nullptr && KindOf(*bytes->type()) == Kind::kBinary) return Kind::kImage;
    if (IsSparkVector(fields)) return Kind::kArray;
  }
  return Kind::kOther;
}

absl::StatusOr<ParquetCells> ToCells(const ArrayPtr& array, int64_t first_row) {
  return Flattener(first_row).Flatten(array);
}

}  // namespace podring
