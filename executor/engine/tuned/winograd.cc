#include "executor/engine/tuned/winograd.h"

#include <array>

namespace podring::tuned {
namespace {

using kernels::kWinogradTerms;

std::vector<kernels::Corner> Tiles(const Shape& image) {
  std::vector<kernels::Corner> tiles;
  for (int y = 0; y < image.height; y += 2) {
    for (int x = 0; x < image.width; x += 2) tiles.push_back({.y = y, .x = x});
  }
  return tiles;
}

// Mirroring a filter swaps its first and last term along each axis.
int Mirrored(int term) {
  constexpr std::array<int, 4> kSwapped = {3, 1, 2, 0};
  return 4 * kSwapped[term / 4] + kSwapped[term % 4];
}

}  // namespace

bool Winograd::Pays(const ConvShape& conv) {
  if (conv.size != 3 || conv.stride != 1 || conv.padding > 2) return false;
  // In multiplications. A transform's cost is that of moving its terms through the cache.
  constexpr int64_t kTransformCost = 100;
  const int64_t filters = int64_t{conv.input.channels} * conv.output.channels;
  const int64_t tiles = CeilDiv(conv.output.height, 2) * CeilDiv(conv.output.width, 2);
  const int64_t tile_cost =
      kWinogradTerms * filters + kTransformCost * (conv.input.channels + conv.output.channels);
  return tiles * tile_cost < conv.output.plane() * conv.window() * filters;
}

Winograd::Winograd(const ConvShape& conv, const Site& site, const kernels::Table& kernels)
    : kernels_(kernels),
      workers_(site.workers),
      layout_(site.layout),
      forward_{.read = conv.input,
               .written = conv.output,
               .padding = conv.padding,
               .backward = false,
               .tiles = Tiles(conv.output)},
      backward_{.read = conv.output,
                .written = conv.input,
                .padding = 2 - conv.padding,
                .backward = true,
                .tiles = Tiles(conv.input)},
      filters_(int64_t{conv.input.channels} * conv.output.channels),
      weight_term_stride_(RoundUp(filters_, kStateAlignment) + kStateAlignment),
      weight_terms_(site.arena.Allocate(kWinogradTerms * weight_term_stride_)) {}

// One vector more than is needed, or the 16 terms would compete for one set of the cache.
int64_t Winograd::TermStride(const Shape& shape) const {
  return (int64_t{shape.channels} * kernels_.product_vectors + 1) * layout_.lanes;
}

int64_t Winograd::scratch_floats() const {
  return workers_.parts() * kWinogradTerms *
         (TermStride(forward_.read) + TermStride(forward_.written));
}

void Winograd::Forward(const float* weights, const float* bias, const float* input, float* output,
                       float* scratch) {
  kernels_.winograd_weights(weights, filters_, weight_terms_.data(), weight_term_stride_);
  Convolve(forward_, input, bias, {.data = output}, scratch);
}

void Winograd::Backward(const float* output_gradient, kernels::Sink input_gradient,
                        float* scratch) const {
  Convolve(backward_, output_gradient, nullptr, input_gradient, scratch);
}

void Winograd::Convolve(const Direction& direction, const float* read, const float* bias,
                        kernels::Sink written, float* scratch) const {
  const Range tiles = {.end = std::ssize(direction.tiles)};
  const int64_t groups = CeilDiv(tiles.size(), kernels_.product_vectors);
  workers_.Run([&](int part) {
    const Range share = Range{.end = layout_.blocks * groups}.Part(part, workers_.parts());
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t sample = i / groups * layout_.lanes;
      ConvolveTiles(direction, tiles.Part(i % groups, groups),
                    read + layout_.Offset(direction.read, sample), bias,
                    {.data = written.data + layout_.Offset(direction.written, sample),
                     .accumulate = written.accumulate},
                    scratch + part * (scratch_floats() / workers_.parts()));
    }
  });
}

void Winograd::ConvolveTiles(const Direction& direction, Range tiles, const float* read,
                             const float* bias, kernels::Sink written, float* scratch) const {
  const auto terms_of = [&](const Shape& image, float* terms) {
    return kernels::WinogradArgs{.tiles = &direction.tiles[tiles.begin],
                                 .num_tiles = tiles.size(),
                                 .channels = image.channels,
                                 .height = image.height,
                                 .width = image.width,
                                 .terms = terms,
                                 .term_stride = TermStride(image)};
  };
  const kernels::WinogradArgs from = terms_of(direction.read, scratch);
  const kernels::WinogradArgs to =
      terms_of(direction.written, scratch + kWinogradTerms * from.term_stride);

  kernels_.winograd_input(from, read, direction.padding);
  for (int term = 0; term < kWinogradTerms; ++term) {
    const bool backward = direction.backward;
    kernels_.product({.a = &weight_terms_[(backward ? Mirrored(term) : term) * weight_term_stride_],
                      .a_m_stride = backward ? 1 : from.channels,
                      .a_k_stride = backward ? to.channels : 1,
                      .b = from.terms + term * from.term_stride,
                      .c = to.terms + term * to.term_stride,
                      .m = to.channels,
                      .k = from.channels,
                      .n = tiles.size() * layout_.lanes});
  }
  kernels_.winograd_output(to, bias, written);
}

}  // namespace podring::tuned
