#include "data/formats/cells.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace podring {
namespace {

static_assert(std::endian::native == std::endian::little);

using proto::Field;

// Calls `visit` with a zero of the type.
template <typename F>
auto VisitNumberType(NumberType type, const F& visit) {
  const auto by_size = [&](auto one, auto two, auto four, auto eight) {
    if (type.bytes < 4) return type.bytes == 1 ? visit(one) : visit(two);
    return type.bytes == 4 ? visit(four) : visit(eight);
  };
  if (type.kind == NumberType::Kind::kFloat) return by_size(0.0F, _Float16{}, 0.0F, 0.0);
  if (type.kind == NumberType::Kind::kSigned) return by_size(int8_t{}, int16_t{}, 0, int64_t{});
  return by_size(uint8_t{}, uint16_t{}, 0U, uint64_t{});
}

template <typename From>
auto LoadCell(const Cells& cells, int64_t index) {
  std::array<uint8_t, sizeof(From)> bytes{};
  std::memcpy(bytes.data(), &cells.raw[index * sizeof(From)], sizeof(From));
  if (cells.type.big_endian) std::ranges::reverse(bytes);
  using Loaded = std::conditional_t<std::is_same_v<From, _Float16>, float, From>;
  return static_cast<Loaded>(std::bit_cast<From>(bytes));
}

int64_t WidthOf(const Cells& cells, int64_t rows) {
  return std::ssize(cells.raw) / cells.type.bytes / rows;
}

// Fills `target` as [row][column][value]. `convert` takes a number and its place in `target`, and
// returns whether it fits. `complain` says why one does not.
template <typename To>
std::optional<CellMisfit> Interleave(std::span<const Cells> columns, int64_t rows,
                                     int64_t row_width, To* target, const auto& convert,
                                     const auto& complain) {
  for (size_t column = 0; column < columns.size(); ++column) {
    const Cells& cells = columns[column];
    const int64_t width = WidthOf(cells, rows);
    auto misfit =
        VisitNumberType(cells.type, [&]<typename From>(From) -> std::optional<CellMisfit> {
          for (int64_t row = 0; row < rows; ++row) {
            for (int64_t i = 0; i < width; ++i) {
              const auto number = LoadCell<From>(cells, row * width + i);
              if (convert(number, target[row * row_width + i])) continue;
              return CellMisfit{.column = column, .row = row, .complaint = complain(+number)};
            }
          }
          return std::nullopt;
        });
    if (misfit) return misfit;
    target += width;
  }
  return std::nullopt;
}

// Integers of any size are often pixels, which need not go by way of floats.
bool AppendIfBytes(const Cells& cells, Values& into) {
  if (cells.type.is_byte()) {
    into.bytes.insert(into.bytes.end(), cells.raw.begin(), cells.raw.end());
    return true;
  }
  if (cells.type.kind != NumberType::Kind::kSigned || cells.type.bytes != sizeof(int64_t))
    return false;
  const int64_t count = std::ssize(cells.raw) / cells.type.bytes;
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; ++i) bits |= LoadCell<uint64_t>(cells, i);
  if (bits > 255) return false;
  auto* target = into.Add<uint8_t>(count);
  for (int64_t i = 0; i < count; ++i) target[i] = LoadCell<uint64_t>(cells, i);
  return true;
}

std::optional<CellMisfit> AppendReals(std::span<const Cells> columns, int64_t rows, int64_t width,
                                      bool has_ids, Values& into) {
  into.WidenTo(DType::kFloat32);
  bool fractions = false;
  const auto convert = [&]<typename Number>(Number number, float& real) {
    real = static_cast<float>(number);
    if (!std::isfinite(real)) return false;
    if (std::abs(real) < 1 << 23 || static_cast<long double>(real) == number) return true;
    const bool whole = std::is_integral_v<Number> || std::trunc(number) == number;
    fractions = fractions || !whole;
    return !has_ids || !whole;
  };
  const auto complain = [](auto number) {
    const auto real = static_cast<float>(number);
    if (!std::isfinite(real)) {
      return absl::StrCat("has ", real, " as a 32-bit float; fill it in or drop the sample");
    }
    return absl::StrFormat(
        "has the id %.0f, which a 32-bit float would round; give the ids a parameter of their own",
        static_cast<long double>(number));
  };
  auto misfit = Interleave(columns, rows, width, into.Add<float>(rows * width), convert, complain);
  into.fractions = into.fractions || fractions;
  return misfit;
}

std::optional<CellMisfit> AppendIntegers(std::span<const Cells> columns, int64_t rows,
                                         int64_t width, Values& into) {
  into.WidenTo(DType::kInt64);
  const auto convert = []<typename Number>(Number number, int64_t& integer) {
    // An unsigned hash keeps its bits, as in NumPy's astype.
    if constexpr (std::is_floating_point_v<Number>) {
      if (std::trunc(number) != number || !(std::abs(number) < 0x1p63)) return false;
    }
    integer = static_cast<int64_t>(+number);
    return true;
  };
  const auto complain = [](auto number) {
    return absl::StrCat("has ", number, ", but the model takes 64-bit integers there; correct it");
  };
  return Interleave(columns, rows, width, into.Add<int64_t>(rows * width), convert, complain);
}

std::optional<CellMisfit> AppendClasses(std::span<const Cells> columns, int64_t rows, int64_t width,
                                        Values& into) {
  std::vector<double> numbers(rows * width);
  const auto convert = [](auto number, double& wide) {
    wide = static_cast<double>(number);
    return true;
  };
  Interleave(columns, rows, width, numbers.data(), convert, [](auto) { return std::string(); });
  into.dtype = DType::kInt32;
  auto* labels = into.Add<int32_t>(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const auto misfit = [&](std::string complaint) {
      return CellMisfit{.row = row, .complaint = std::move(complaint)};
    };
    const std::span<const double> own = std::span(numbers).subspan(row * width, width);
    const auto hot = std::ranges::find(own, 1.0);
    if (width > 1 && (hot == own.end() || std::ranges::count(own, 0.0) != width - 1)) {
      return misfit(absl::StrCat("has ", width,
                                 " numbers for a label, which are not a single 1 among zeros; give "
                                 "each sample one class"));
    }
    const double label = width > 1 ? static_cast<double>(hot - own.begin()) : own.front();
    if (label != std::floor(label)) {
      return misfit(absl::StrCat("has the label ", label,
                                 ", which is not a whole number; number the classes from 0"));
    }
    if (!IsLabel(label)) {
      return misfit(
          absl::StrFormat("has the label %.17g, which is out of range 0 to %d; correct it, or "
                          "number the classes from 0",
                          label, kMaxClasses - 1));
    }
    labels[row] = static_cast<int32_t>(label);
  }
  return std::nullopt;
}

}  // namespace

Cells CellsOf(const Values& values) {
  return {.type = NumberTypeOf(values.dtype), .raw = values.bytes};
}

NumberType NumberTypeOf(DType dtype) {
  using enum NumberType::Kind;
  return {.kind = dtype == DType::kUInt8     ? kUnsigned
                  : dtype == DType::kFloat32 ? kFloat
                                             : kSigned,
          .bytes = static_cast<int>(SizeOf(dtype))};
}

std::optional<CellMisfit> AppendCells(std::span<const Cells> columns, int64_t rows,
                                      Field::Type type, Values& into) {
  if (rows == 0) return std::nullopt;
  int64_t width = 0;
  for (const Cells& cells : columns) width += WidthOf(cells, rows);
  if (type == Field::CLASS) return AppendClasses(columns, rows, width, into);
  if (into.dtype == DType::kUInt8 && columns.size() == 1 && AppendIfBytes(columns[0], into)) {
    return std::nullopt;
  }
  if (type == Field::INTEGERS) return AppendIntegers(columns, rows, width, into);
  return AppendReals(columns, rows, width, type == Field::IDS_AMONG_REALS, into);
}

}  // namespace podring
