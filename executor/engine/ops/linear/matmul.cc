#include "executor/engine/ops/linear/matmul.h"

#include <algorithm>
#include <array>

#include "common/range.h"
#include "executor/engine/ops/onednn.h"

namespace podring::tuned {
namespace {

dnnl::memory::desc Matrix(int64_t rows, int64_t columns, int64_t stride) {
  return {{rows, columns}, dnnl::memory::data_type::f32, dnnl::memory::dims{stride, 1}};
}

}  // namespace

// A rectangle of the product, computed by one thread.
class Matmul::Piece {
 public:
  Piece(Dims dims, Range rows, Range columns, Arena& arena)
      : a_offset_(rows.begin * dims.k),
        b_offset_(columns.begin),
        c_offset_(rows.begin * dims.n + columns.begin),
        a_(Matrix(rows.size(), dims.k, dims.k), Cpu(), nullptr),
        b_(Matrix(dims.k, columns.size(), dims.n), Cpu(), nullptr),
        c_(Matrix(rows.size(), columns.size(), dims.n), Cpu(), nullptr) {
    const dnnl::matmul::primitive_desc descriptor(Cpu(), a_.get_desc(), b_.get_desc(),
                                                  c_.get_desc(), Attributes());
    const auto bytes = static_cast<int64_t>(descriptor.scratchpad_desc().get_size());
    scratchpad_ = {descriptor.scratchpad_desc(), Cpu(), arena.Allocate<std::byte>(bytes).data()};
    primitive_ = dnnl::matmul(descriptor);
  }

  void Run(const float* a, const float* b, float* c) {
    // oneDNN has no read-only memory type.
    a_.set_data_handle(const_cast<float*>(a + a_offset_));
    b_.set_data_handle(const_cast<float*>(b + b_offset_));
    c_.set_data_handle(c + c_offset_);
    // The C call, because the C++ one builds a map and a vector each time.
    const std::array<dnnl_exec_arg_t, 4> arguments = {{
        {.arg = DNNL_ARG_SRC, .memory = a_.get()},
        {.arg = DNNL_ARG_WEIGHTS, .memory = b_.get()},
        {.arg = DNNL_ARG_DST, .memory = c_.get()},
        {.arg = DNNL_ARG_SCRATCHPAD, .memory = scratchpad_.get()},
    }};
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream_.get(), arguments.size(), arguments.data()),
        "oneDNN could not multiply matrices");
  }

 private:
  int64_t a_offset_;
  int64_t b_offset_;
  int64_t c_offset_;
  dnnl::memory a_;
  dnnl::memory b_;
  dnnl::memory c_;
  dnnl::memory scratchpad_;
  dnnl::stream stream_{Cpu()};
  dnnl::matmul primitive_;
};

Matmul::Matmul(Dims dims, Arena& arena, Workers& workers) : workers_(workers) {
  // The longer side is cut, in whole cache lines so that no two threads write to one.
  constexpr int64_t kUnit = 16;
  const bool by_rows = dims.m >= dims.n;
  const int64_t side = by_rows ? dims.m : dims.n;
  for (int part = 0; part < workers.parts(); ++part) {
    const Range units = Range{.end = CeilDiv(side, kUnit)}.Part(part, workers.parts());
    if (units.empty()) break;
    const Range cut = {.begin = units.begin * kUnit, .end = std::min(units.end * kUnit, side)};
    pieces_.emplace_back(dims, by_rows ? cut : Range{.end = dims.m},
                         by_rows ? Range{.end = dims.n} : cut, arena);
  }
}

Matmul::~Matmul() = default;

void Matmul::Run(const float* a, const float* b, float* c) {
  workers_.Run([&](int part) {
    if (part < std::ssize(pieces_)) pieces_[part].Run(a, b, c);
  });
}

}  // namespace podring::tuned
