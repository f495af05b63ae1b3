#include "data/formats/arrow/raw.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <arrow/array.h>
#include <arrow/builder.h>
#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>
#include <arrow/visit_array_inline.h>

#include <cmath>
#include <type_traits>
#include <utility>
#include <vector>

#include "data/formats/arrow/cells.h"

namespace podring {
namespace {

using RawType = RawColumn::Type;

constexpr double kMicrosecondsInADay = kSecondsInADay * 1e6;

double TicksInADay(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DATE32) return 1;
  if (type.id() == arrow::Type::DATE64) return kSecondsInADay * 1e3;
  return kSecondsInADay * std::pow(1e3, static_cast<const arrow::TimestampType&>(type).unit());
}

// Fills a column with an array's values.
struct RawVisitor {
  RawColumn& column;

  template <typename Array>
  arrow::Status Visit(const Array& array) {
    using Type = Array::TypeClass;
    if constexpr (std::is_same_v<Type, arrow::UInt64Type>) {
      TakeWideIntegers(array, [&](int64_t i) { return std::to_string(array.Value(i)); });
    } else if constexpr (arrow::is_integer_type<Type>::value ||
                         std::is_same_v<Type, arrow::BooleanType>) {
      Take(array, RawType::kInteger,
           [&](int64_t i) { column.AddInteger(static_cast<int64_t>(+array.Value(i))); });
    } else if constexpr (std::is_same_v<Type, arrow::HalfFloatType>) {
      TakeReals(array, RawType::kFloat, [&](int64_t i) {
        return arrow::util::Float16::FromBits(array.Value(i)).ToDouble();
      });
    } else if constexpr (arrow::is_floating_type<Type>::value) {
      TakeReals(array, std::is_same_v<Type, arrow::FloatType> ? RawType::kFloat : RawType::kReal,
                [&](int64_t i) { return array.Value(i); });
    } else if constexpr (arrow::is_decimal_type<Type>::value) {
      const int scale = static_cast<const Type&>(*array.type()).scale();
      using Decimal = arrow::TypeTraits<Type>::CType;
      if (scale == 0) {
        TakeWideIntegers(array, [&](int64_t i) { return array.FormatValue(i); });
        return arrow::Status::OK();
      }
      TakeReals(array, RawType::kReal,
                [&](int64_t i) { return Decimal(array.GetValue(i)).ToDouble(scale); });
    } else if constexpr (arrow::is_date_type<Type>::value ||
                         arrow::is_timestamp_type<Type>::value) {
      const double ticks = TicksInADay(*array.type());
      if constexpr (arrow::is_timestamp_type<Type>::value) {
        column.zone = static_cast<const Type&>(*array.type()).timezone();
      }
      TakeReals(array, RawType::kDays,
                [&](int64_t i) { return static_cast<double>(array.Value(i)) / ticks; });
    } else if constexpr (arrow::is_base_binary_type<Type>::value ||
                         arrow::is_binary_view_like_type<Type>::value) {
      Take(array, RawType::kText, [&](int64_t i) { column.AddText(array.GetView(i)); });
    } else if constexpr (std::is_same_v<Type, arrow::NullType>) {
      Take(array, RawType::kText, [](int64_t /*i*/) {});
    } else if constexpr (std::is_same_v<Type, arrow::ExtensionType>) {
      return arrow::VisitArrayInline(*array.storage(), this);
    } else if constexpr (std::is_same_v<Type, arrow::DictionaryType>) {
      return TakeDictionary(array);
    } else if constexpr (std::is_same_v<Type, arrow::ListType> ||
                         std::is_same_v<Type, arrow::LargeListType> ||
                         std::is_same_v<Type, arrow::FixedSizeListType>) {
      return TakeLists(array);
    } else {
      return arrow::Status::NotImplemented(array.type()->ToString());
    }
    return arrow::Status::OK();
  }

  void Take(const arrow::Array& array, RawType type, const auto& add) const {
    column.type = type;
    const bool has_nulls = array.null_count() > 0;
    for (int64_t i = 0; i < array.length(); ++i)
      has_nulls&& array.IsNull(i) ? column.AddMissing() : add(i);
  }

  // They may be ids, so they stay text if an int64 cannot hold them all.
  void TakeWideIntegers(const arrow::Array& array, const auto& text_of) const {
    std::vector<int64_t> values(array.length());
    for (int64_t i = 0; i < array.length(); ++i) {
      if (array.IsNull(i) || absl::SimpleAtoi(text_of(i), &values[i])) continue;
      return Take(array, RawType::kText, [&](int64_t row) { column.AddText(text_of(row)); });
    }
    Take(array, RawType::kInteger, [&](int64_t i) { column.AddInteger(values[i]); });
  }

  void TakeReals(const arrow::Array& array, RawType type, const auto& value_of) const {
    Take(array, type, [&](int64_t i) {
      const double value = value_of(i);
      std::isnan(value) ? column.AddMissing() : column.AddReal(value);
    });
  }

  arrow::Status TakeDictionary(const arrow::DictionaryArray& array) const {
    ARROW_RETURN_NOT_OK(array.ValidateFull());
    RawColumn values;
    RawVisitor visitor = {values};
    ARROW_RETURN_NOT_OK(arrow::VisitArrayInline(*array.dictionary(), &visitor));
    Take(array, values.type, [&](int64_t i) { column.AddValue(values, array.GetValueIndex(i)); });
    return arrow::Status::OK();
  }

  arrow::Status TakeLists(const auto& lists) {
    ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Array> items,
                          lists.Flatten(arrow::system_memory_pool()));
    ARROW_RETURN_NOT_OK(arrow::VisitArrayInline(*items, this));
    // A list of lists is taken flat.
    std::vector<int64_t> offsets = {0};
    for (int64_t row = 0, end = 0; row < lists.length(); ++row) {
      end += lists.IsNull(row) ? 0 : lists.value_length(row);
      offsets.push_back(column.has_lists() ? column.offsets[end] : end);
    }
    column.offsets = std::move(offsets);
    return arrow::Status::OK();
  }
};

template <typename Builder>
arrow::Result<std::shared_ptr<arrow::Array>> Build(const RawColumn& column,
                                                   const std::shared_ptr<arrow::DataType>& type,
                                                   const auto& value_of) {
  Builder builder(type, arrow::system_memory_pool());
  for (int64_t i = 0; i < column.size(); ++i) {
    ARROW_RETURN_NOT_OK(column.missing[i] != 0 ? builder.AppendNull()
                                               : builder.Append(value_of(i)));
  }
  return builder.Finish();
}

arrow::Result<std::shared_ptr<arrow::Array>> ValuesFromRaw(const RawColumn& column) {
  switch (column.type) {
    case RawType::kText:
      return Build<arrow::StringBuilder>(column, arrow::utf8(),
                                         [&](int64_t i) { return column.text(i); });
    case RawType::kInteger:
      return Build<arrow::Int64Builder>(column, arrow::int64(),
                                        [&](int64_t i) { return column.integers[i]; });
    case RawType::kFloat:
      return Build<arrow::FloatBuilder>(
          column, arrow::float32(), [&](int64_t i) { return static_cast<float>(column.reals[i]); });
    case RawType::kDays:
      return Build<arrow::TimestampBuilder>(
          column, arrow::timestamp(arrow::TimeUnit::MICRO),
          [&](int64_t i) { return std::llround(column.reals[i] * kMicrosecondsInADay); });
    default:
      return Build<arrow::DoubleBuilder>(column, arrow::float64(),
                                         [&](int64_t i) { return column.reals[i]; });
  }
}

}  // namespace

absl::StatusOr<RawColumn> ToRaw(const std::shared_ptr<arrow::Array>& array, int64_t first_row) {
  RawColumn column;
  RawVisitor visitor = {column};
  const arrow::Status status = arrow::VisitArrayInline(*array, &visitor);
  if (status.ok()) return column;
  if (!status.IsNotImplemented()) return absl::InvalidArgumentError("is corrupt; write it again");

  // Only Hugging Face's images and Spark's vectors are left.
  ABSL_ASSIGN_OR_RETURN(const ParquetCells cells, ToCells(array, first_row));
  if (!cells.blobs.empty()) {
    column = {};
    for (const std::string_view blob : cells.blobs) column.AddText(blob);
    return column;
  }
  const auto* values = reinterpret_cast<const double*>(cells.numbers.data());
  column = {.type = RawType::kReal, .offsets = {0}};
  for (size_t i = 0; i < cells.numbers.size() / sizeof(double); ++i) {
    std::isnan(values[i]) ? column.AddMissing() : column.AddReal(values[i]);
    if (column.size() % cells.dims.back() == 0) column.offsets.push_back(column.size());
  }
  return column;
}

arrow::Result<std::shared_ptr<arrow::Array>> FromRaw(const RawColumn& column) {
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Array> values, ValuesFromRaw(column));
  if (!column.has_lists()) return values;
  return std::make_shared<arrow::ListArray>(
      arrow::list(values->type()), std::ssize(column.offsets) - 1,
      arrow::Buffer::FromVector(std::vector<int32_t>(column.offsets.begin(), column.offsets.end())),
      values);
}

}  // namespace podring
