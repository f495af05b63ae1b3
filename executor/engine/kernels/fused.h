// The instructions of a fused stage, forward and backward.
#pragma once

#include "executor/engine/kernels/activation.h"
#include "executor/engine/kernels/blocking.h"

namespace podring::kernels::PODRING_ISA {

inline Vec Get(const float* array, int32_t at) { return Load(array + int64_t{at} * kLanes); }
inline void Put(float* array, int32_t at, Vec v) { Store(array + int64_t{at} * kLanes, v); }
inline void AddTo(float* array, int32_t at, Vec v) { Put(array, at, Get(array, at) + v); }

inline void RepeatFirstLane(float* x, int64_t length, int valid) {
  for (float* at = x; at < x + length * kLanes; at += kLanes) {
    Store(at, LaneNumbers() < valid ? Load(at) : Splat(*at));
  }
}

// Calls use(value, of_x, of_y), where the last two take x, y and the value's gradient.
template <typename F>
[[gnu::always_inline]] inline void WithBinary(Instruction::Code code, const F& use) {
  const auto same = [](Vec /*x*/, Vec /*y*/, Vec g) { return g; };
  switch (code) {
    case Instruction::kAdd:
      return use([](Vec x, Vec y) { return x + y; }, same, same);
    case Instruction::kSubtract:
      return use([](Vec x, Vec y) { return x - y; }, same,
                 [](Vec /*x*/, Vec /*y*/, Vec g) { return -g; });
    case Instruction::kMultiply:
      return use([](Vec x, Vec y) { return x * y; }, [](Vec /*x*/, Vec y, Vec g) { return g * y; },
                 [](Vec x, Vec /*y*/, Vec g) { return g * x; });
    case Instruction::kDivide:
      return use([](Vec x, Vec y) { return x / y; }, [](Vec /*x*/, Vec y, Vec g) { return g / y; },
                 [](Vec x, Vec y, Vec g) { return -g * (x / y / y); });
    case Instruction::kAtLeast:
      return use([](Vec x, Vec y) { return x < y ? y : x; },
                 [](Vec x, Vec y, Vec g) { return x >= y ? g : Vec{}; },
                 [](Vec x, Vec y, Vec g) { return x < y ? g : Vec{}; });
    default:
      return use([](Vec x, Vec y) { return x > y ? y : x; },
                 [](Vec x, Vec y, Vec g) { return x <= y ? g : Vec{}; },
                 [](Vec x, Vec y, Vec g) { return x > y ? g : Vec{}; });
  }
}

// A matrix of vectors: element (i, j) is the vector at[i * row + j * column] of `data`.
struct Matrix {
  float* data;
  const int32_t* at;
  int64_t row;
  int64_t column;

  int32_t operator()(int64_t i, int64_t j) const { return at[i * row + j * column]; }
  Matrix Transposed() const { return {.data = data, .at = at, .row = column, .column = row}; }
};

template <int kRows, int kColumns>
[[gnu::noinline]] void MatrixBlock(const Matrix& a, const Matrix& b, const Matrix& c, int64_t top,
                                   int64_t left, int64_t terms, bool accumulate) {
  Vec sum[kRows][kColumns] = {};
  for (int64_t k = 0; k < terms; ++k) {
    Vec y[kColumns];
    for (int j = 0; j < kColumns; ++j) y[j] = Get(b.data, b(k, left + j));
    for (int i = 0; i < kRows; ++i) {
      const Vec x = InRegister(Get(a.data, a(top + i, k)));
      for (int j = 0; j < kColumns; ++j) sum[i][j] = MulAdd(x, y[j], sum[i][j]);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      (accumulate ? AddTo : Put)(c.data, c(top + i, left + j), sum[i][j]);
    }
  }
}

inline void MatrixProduct(const Matrix& a, const Matrix& b, const Matrix& c, int64_t rows,
                          int64_t terms, int64_t columns, bool accumulate) {
  constexpr int kSide = kRegisters == 32 ? 4 : 3;
  ForEachGroup<kSide>(rows, [&]<int kRows>(int64_t top) {
    ForEachGroup<kSide>(columns, [&]<int kColumns>(int64_t left) {
      MatrixBlock<kRows, kColumns>(a, b, c, top, left, terms, accumulate);
    });
  });
}

// The index-th of an operand's matrices, in `data`.
inline Matrix MatrixOf(float* data, const Operand& operand, int64_t index, int64_t rows,
                       int64_t columns) {
  return {.data = data, .at = operand.at + index * rows * columns, .row = columns, .column = 1};
}

// Four sums at once hide an addition's latency, and round less.
inline Vec SumOf(const float* array, const int32_t* at, int64_t terms) {
  Vec sums[4] = {};
  int64_t k = 0;
  for (; k + 4 <= terms; k += 4) {
    for (int j = 0; j < 4; ++j) sums[j] += Get(array, at[k + j]);
  }
  for (; k < terms; ++k) sums[0] += Get(array, at[k]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

inline Vec MaxOf(const float* array, const int32_t* at, int64_t terms) {
  Vec most = Get(array, at[0]);
  for (int64_t k = 1; k < terms; ++k) {
    const Vec x = Get(array, at[k]);
    most = x > most ? x : most;
  }
  return most;
}

inline void Execute(const Instruction& instruction, Operand a, Operand b, Operand out) {
  const auto [code, activation, count, terms, rows, columns] = instruction;
  if (code < Instruction::kAdd) {
    WithUnary(instruction, [&](const auto& value, const auto& /*gradient*/) {
      for (int64_t i = 0; i < count; ++i) Put(out.values, out.at[i], value(Get(a.values, a.at[i])));
    });
  } else if (code < Instruction::kSum) {
    WithBinary(code, [&](const auto& value, const auto& /*of_x*/, const auto& /*of_y*/) {
      for (int64_t i = 0; i < count; ++i) {
        Put(out.values, out.at[i], value(Get(a.values, a.at[i]), Get(b.values, b.at[i])));
      }
    });
  } else if (code < Instruction::kProduct) {
    const auto reduce = code == Instruction::kSum ? SumOf : MaxOf;
    for (int64_t i = 0; i < count; ++i) {
      Put(out.values, out.at[i], reduce(a.values, a.at + i * terms, terms));
    }
  } else {
    for (int64_t i = 0; i < count; ++i) {
      MatrixProduct(MatrixOf(a.values, a, i, rows, terms), MatrixOf(b.values, b, i, terms, columns),
                    MatrixOf(out.values, out, i, rows, columns), rows, terms, columns, false);
    }
  }
}

inline void Differentiate(const Instruction& instruction, Operand a, Operand b, Operand out) {
  const auto [code, activation, count, terms, rows, columns] = instruction;
  const auto g = [&](int64_t i) { return Get(out.gradient, out.at[i]); };
  if (code < Instruction::kAdd) {
    WithUnary(instruction, [&](const auto& /*value*/, const auto& gradient) {
      for (int64_t i = 0; i < count; ++i) {
        AddTo(a.gradient, a.at[i], gradient(Get(a.values, a.at[i]), g(i)));
      }
    });
  } else if (code < Instruction::kSum) {
    const auto add = [&](const Operand& to, const auto& slope) {
      for (int64_t i = 0; i < count && to.gradient != nullptr; ++i) {
        AddTo(to.gradient, to.at[i], slope(Get(a.values, a.at[i]), Get(b.values, b.at[i]), g(i)));
      }
    };
    WithBinary(code, [&](const auto& /*value*/, const auto& of_x, const auto& of_y) {
      add(a, of_x);
      add(b, of_y);
    });
  } else if (code == Instruction::kSum) {
    for (int64_t i = 0; i < count; ++i) {
      const Vec each = g(i);
      for (int64_t k = 0; k < terms; ++k) AddTo(a.gradient, a.at[i * terms + k], each);
    }
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const Matrix dy = MatrixOf(out.gradient, out, i, rows, columns);
      if (a.gradient != nullptr) {
        MatrixProduct(dy, MatrixOf(b.values, b, i, terms, columns).Transposed(),
                      MatrixOf(a.gradient, a, i, rows, terms), rows, columns, terms, true);
      }
      if (b.gradient != nullptr) {
        MatrixProduct(MatrixOf(a.values, a, i, rows, terms).Transposed(), dy,
                      MatrixOf(b.gradient, b, i, terms, columns), terms, rows, columns, true);
      }
    }
  }
}

}  // namespace podring::kernels::PODRING_ISA
