#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "executor/engine/workers.h"
#include "executor/host/arena.h"

namespace podring::tuned {

// c[m][n] = a[m][k] * b[k][n] on row-major matrices, by oneDNN primitives created once.
class Matmul {
 public:
  struct Dims {
    int64_t m;
    int64_t k;
    int64_t n;
  };

  Matmul(Dims dims, Arena& arena, Workers& workers);
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;
  ~Matmul();

  void Run(const float* a, const float* b, float* c);

 private:
  class Piece;

  Workers& workers_;
  std::vector<Piece> pieces_;  // At most one for each part.
};

}  // namespace podring::tuned
