// The vector type of the instruction set that this file is being compiled for.
#pragma once

#include <cassert>
#include <cstdint>
#include <utility>

#include "executor/engine/kernels/kernels.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace podring::kernels::PODRING_ISA {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
#else
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;
#endif

inline constexpr int kLineFloats = 16;

using Vec = float __attribute__((vector_size(kLanes * 4)));
using IntVec = int32_t __attribute__((vector_size(kLanes * 4)));
using UnalignedVec = float __attribute__((vector_size(kLanes * 4), aligned(4)));
using LaneIndices = std::make_integer_sequence<int, kLanes>;

inline Vec Load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
inline void Store(float* to, Vec v) { *reinterpret_cast<UnalignedVec*>(to) = v; }

// Whether it may be read as a Vec or an IntVec, without Load.
inline bool IsAligned(const void* p) { return reinterpret_cast<uintptr_t>(p) % sizeof(Vec) == 0; }

// Subtracting zero is exact for every x, so only the broadcast is left of it.
inline Vec Splat(float x) { return x - Vec{}; }

inline void Emit(Sink sink, int64_t offset, Vec v) {
  Store(sink.data + offset, sink.accumulate ? Load(sink.data + offset) + v : v);
}

// Not std::min, whose one copy in the program could be this instruction set's.
constexpr int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }

inline IntVec LaneNumbers() {
  return []<int... kI>(std::integer_sequence<int, kI...>) { return IntVec{kI...}; }(LaneIndices{});
}

// Touches no more than `count` floats, which may be none. The other lanes are zero.
inline Vec LoadFirst(const float* from, int64_t count) {
  if (count >= kLanes) return Load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(count > 0 ? (1U << count) - 1 : 0, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __m256i(LaneNumbers() < static_cast<int>(count)));
#else
  Vec v{};
  for (int lane = 0; lane < count; ++lane) v[lane] = from[lane];
  return v;
#endif
}

// Likewise.
inline void EmitFirst(Sink sink, int64_t offset, Vec v, int64_t count) {
  if (count >= kLanes) return Emit(sink, offset, v);
  float* to = sink.data + offset;
  if (sink.accumulate) v += LoadFirst(to, count);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, count > 0 ? (1U << count) - 1 : 0, v);
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = v[lane];
#endif
}

// A whole vector of an array, or what is left at its end.
struct Stretch {
  int64_t first;
  int64_t count;

  Vec Read(const float* array) const { return LoadFirst(array + first, count); }
  void Write(float* array, Vec v) const { EmitFirst({.data = array}, first, v, count); }
};

// Calls visit(Stretch) for all of an array. It is compiled once for whole vectors and once for the
// end.
template <typename F>
[[gnu::always_inline, gnu::flatten]] inline void ForEachStretch(int64_t floats, const F& visit) {
  int64_t i = 0;
  for (; i + kLanes <= floats; i += kLanes) visit(Stretch{.first = i, .count = kLanes});
  if (i < floats) visit(Stretch{.first = i, .count = floats - i});
}

// a * b + c, rounded once where the instruction set can.
inline Vec MulAdd(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

inline Vec Sqrt(Vec v) {
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = __builtin_sqrtf(v[lane]);
  return v;
}

// Stops the compiler from loading `v` again for each of its uses.
inline Vec InRegister(Vec v) {
#ifdef __AVX2__
  asm("" : "+v"(v));
#endif
  return v;
}

// Keeps NaN, so that a job that diverges shows it in the loss.
inline Vec Relu(Vec v) { return Vec{} > v ? Vec{} : v; }

// Zeroes the lanes from `valid` on.
inline Vec KeepValid(Vec v, int valid) { return LaneNumbers() < valid ? v : Vec{}; }

// A round of a transposition or a reduction; `distance` doubles from 1 in each. The first two take
// every other lane of a and then of b within each group of four, and the rest every other group.
// Either is one instruction, where every other lane of a whole AVX2 vector would be two.
template <int kFirst>
[[gnu::always_inline]] inline Vec Alternate(Vec a, Vec b, int distance) {
  return [&]<int... kI>(std::integer_sequence<int, kI...>) {
    if (distance >= 4) return __builtin_shufflevector(a, b, (kI / 4 * 8 + kFirst * 4 + kI % 4)...);
    return __builtin_shufflevector(a, b,
                                   (kI / 2 % 2 * kLanes + kI / 4 * 4 + kI % 2 * 2 + kFirst)...);
  }(LaneIndices{});
}

// Lane i of the result is the sum of the lanes of v[i], for i < kCount <= kLanes.
template <int kCount>
[[gnu::always_inline]] inline Vec LaneSums(const Vec* v) {
  Vec level[kCount];
  for (int i = 0; i < kCount; ++i) level[i] = v[i];
  int count = kCount;
#pragma GCC unroll 4
  for (int distance = 1; distance < kLanes; distance *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count; i += 2) {
      const Vec next = level[i + 1 < count ? i + 1 : i];
      level[i / 2] =
          Alternate<0>(level[i], next, distance) + Alternate<1>(level[i], next, distance);
    }
    count = (count + 1) / 2;
  }
  return level[0];
}

inline float LaneSum(Vec v) { return LaneSums<1>(&v)[0]; }

// Affine, ready to apply.
class VecAffine {
 public:
  VecAffine(Affine affine, int valid)
      : center_(Splat(affine.center)),
        scale_(KeepValid(Splat(affine.scale), valid)),
        shift_(KeepValid(Splat(affine.shift), valid)) {}

  Vec operator()(Vec x) const { return MulAdd(x - center_, scale_, shift_); }

 private:
  Vec center_;
  Vec scale_;
  Vec shift_;
};

}  // namespace podring::kernels::PODRING_ISA
