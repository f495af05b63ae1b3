#include "executor/engine/tuned/winograd.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

namespace podring::tuned {
namespace {

using kernels::kWinogradTerms;

std::vector<kernels::Corner> Tiles(const Shape& image, int blocks) {
  std::vector<kernels::Corner> tiles;
  for (int block = 0; block < blocks; ++block) {
    for (int y = 0; y < image.height; y += 2) {
      for (int x = 0; x < image.width; x += 2) tiles.push_back({.block = block, .y = y, .x = x});
    }
  }
  return tiles;
}

// Mirroring a filter swaps its first and last term along each axis.
int Mirrored(int term) {
  constexpr std::array<int, 4> kSwapped = {3, 1, 2, 0};
  return 4 * kSwapped[term / 4] + kSwapped[term % 4];
}

// Backward is a convolution too, of the output's gradient by the mirrored filters with their
// channels swapped. The weights' gradient is that convolution's, so the two share a transform.
class Winograd final : public TunedStage {
 public:
  Winograd(const ConvShape& conv, const Site& site, const kernels::Table& kernels,
           ConvGradients gradients)
      : TunedStage(site, kernels),
        weight_(site, Variable::Role::kWeight),
        bias_(site, Variable::Role::kBias),
        gradients_(gradients),
        trains_(gradients == ConvGradients::kAll && weight_.trained() &&
                output_.gradient != nullptr),
        padding_(conv.padding),
        filters_(conv.filters()),
        filter_stride_(OddLines(filters_)),
        row_stride_(RoundUp(conv.input.channels, layout_.lanes)),
        // Each group of tiles takes the filters' terms through the cache once.
        forward_{.tiles = Tiles(conv.output, layout_.blocks),
                 .group = kernels.product_vectors * (filters_ > 128 * 128 ? 4 : 1)},
        backward_{.tiles = Tiles(conv.input, layout_.blocks),
                  .group = kernels.product_vectors * (filters_ > 64 * 64 ? 4 : 2)},
        term_stride_(OddLines(std::max<int64_t>(row_stride_, conv.output.channels) *
                              std::max(forward_.group, backward_.group) * layout_.lanes)),
        weight_terms_(site.arena.Allocate(kWinogradTerms * filter_stride_)) {
    for (int64_t tile = 0; tile < backward_.group; ++tile) {
      pairs_.push_back({.input = tile * layout_.lanes, .output = tile * layout_.lanes});
    }
  }

  std::string kernel() const override { return "Winograd convolution"; }
  int64_t scratch_floats() const override { return workers_.parts() * part_floats(); }

  void Forward(const Pass& pass) override {
    ShareFilters([&](Range filters) {
      kernels_.winograd_weights(weight_.Values(pass) + 9 * filters.begin, filters.size(),
                                &weight_terms_[filters.begin], filter_stride_);
    });
    ForEachGroup(forward_, pass, [&](const Group& group) {
      kernels_.winograd_input(group.input, input_.values, padding_);
      Multiply(group.input, group.output, /*backward=*/false);
      kernels_.winograd_output(group.output, bias_.Values(pass), {.data = output_.values});
    });
  }

  // Uses the weights of the last Forward.
  void Backward(const Pass& pass) override {
    if (gradients_ == ConvGradients::kAll) BiasGradient(bias_, pass);
    if (!trains_ && input_.gradient == nullptr) return;
    ForEachGroup(backward_, pass, [&](const Group& group) {
      kernels_.winograd_input(group.output, output_.gradient, 2 - padding_);
      if (trains_) SumWeightGradient(group);
      if (input_.gradient == nullptr) return;
      Multiply(group.output, group.input, /*backward=*/true);
      kernels_.winograd_output(group.input, nullptr, GradientSink(input_, 0));
    });
    if (!trains_) return;
    ShareFilters([&](Range filters) {
      kernels_.winograd_gradient({.terms = SumsOf(pass, 0) + filters.begin,
                                  .term_stride = filter_stride_,
                                  .count = std::min<int64_t>(workers_.parts(), backward_.groups()),
                                  .stride = part_floats()},
                                 filters.size(), weight_.Gradient(pass) + 9 * filters.begin);
    });
  }

 private:
  struct Direction {
    std::vector<kernels::Corner> tiles;  // Of what it writes.
    int64_t group;                       // The most that are transformed together.

    int64_t groups() const { return CeilDiv(std::ssize(tiles), group); }
  };
  // A few tiles, with room for their terms on both sides.
  struct Group {
    kernels::WinogradArgs input;
    kernels::WinogradArgs output;
    kernels::Sink sums;  // Its part's, of the gradient of the filters' terms.
  };

  // A part's scratch holds the input's terms, the output's, and the sums.
  int64_t part_floats() const {
    return kWinogradTerms * (2 * term_stride_ + (trains_ ? filter_stride_ : 0));
  }
  float* SumsOf(const Pass& pass, int part) const {
    return pass.scratch + part * part_floats() + 2 * kWinogradTerms * term_stride_;
  }

  template <typename F>
  void ShareFilters(const F& work) const {
    workers_.Run([&](int part) {
      const Range share =
          Range{.end = filters_}.AlignedPart(part, workers_.parts(), kStateAlignment);
      if (!share.empty()) work(share);
    });
  }

  template <typename F>
  void ForEachGroup(const Direction& direction, const Pass& pass, const F& work) const {
    Share(direction.groups(), [&](int part, Range share) {
      float* scratch = pass.scratch + part * part_floats();
      for (int64_t i = share.begin; i < share.end; ++i) {
        const Range tiles = Range{.end = std::ssize(direction.tiles)}.Part(i, direction.groups());
        const auto terms_of = [&](const Shape& image, float* terms) {
          return kernels::WinogradArgs{.tiles = &direction.tiles[tiles.begin],
                                       .num_tiles = tiles.size(),
                                       .channels = image.channels,
                                       .height = image.height,
                                       .width = image.width,
                                       .terms = terms,
                                       .term_stride = term_stride_};
        };
        work({.input = terms_of(input_.shape, scratch),
              .output = terms_of(output_.shape, scratch + kWinogradTerms * term_stride_),
              .sums = {.data = SumsOf(pass, part), .accumulate = i > share.begin}});
      }
    });
  }

  void Multiply(const kernels::WinogradArgs& from, const kernels::WinogradArgs& to,
                bool backward) const {
    for (int term = 0; term < kWinogradTerms; ++term) {
      kernels_.product({.a = &weight_terms_[(backward ? Mirrored(term) : term) * filter_stride_],
                        .a_m_stride = backward ? 1 : from.channels,
                        .a_k_stride = backward ? to.channels : 1,
                        .b = from.terms + term * term_stride_,
                        .c = to.terms + term * term_stride_,
                        .m = to.channels,
                        .k = from.channels,
                        .n = from.num_tiles * layout_.lanes});
    }
  }

  void SumWeightGradient(const Group& group) const {
    kernels_.winograd_rows(group.input, input_.values, row_stride_);
    for (int term = 0; term < kWinogradTerms; ++term) {
      kernels_.outer_product({.pairs = pairs_.data(),
                              .num_pairs = group.output.num_tiles,
                              .a = group.output.terms + term * term_stride_,
                              .a_stride = group.output.num_tiles * layout_.lanes,
                              .b = group.input.terms + term * term_stride_,
                              .b_stride = row_stride_,
                              .c = {.data = group.sums.data + Mirrored(term) * filter_stride_,
                                    .accumulate = group.sums.accumulate},
                              .c_stride = group.input.channels,
                              .m = group.output.channels,
                              .n = group.input.channels});
    }
  }

  NodeVariable weight_;
  NodeVariable bias_;
  ConvGradients gradients_;
  bool trains_;  // The weight.
  int padding_;
  int64_t filters_;
  int64_t filter_stride_;  // Between the terms of filters.
  int64_t row_stride_;
  Direction forward_;
  Direction backward_;
  int64_t term_stride_;            // Between the terms of a group.
  std::span<float> weight_terms_;  // [term][output channel][input channel]
  std::vector<kernels::Position> pairs_;
};

}  // namespace

bool WinogradPays(const ConvShape& conv, Layout layout) {
  if (conv.size != 3 || conv.stride != 1 || conv.padding > 2) return false;
  // In multiplications. A transform's cost is that of moving its terms through the cache.
  constexpr int64_t kTransformCost = 100;
  constexpr int64_t kFilterCost = 12;
  const int64_t tiles = CeilDiv(conv.output.height, 2) * CeilDiv(conv.output.width, 2);
  const int64_t tile_cost = kWinogradTerms * conv.filters() +
                            kTransformCost * (conv.input.channels + conv.output.channels);
  int64_t direct_cost = 0;
  for (const int place : conv.places) direct_cost += conv.Uses(place) * conv.filters();
  return tiles * tile_cost + kFilterCost * conv.filters() / layout.blocks < direct_cost;
}

std::unique_ptr<Stage> MakeWinograd(const ConvShape& conv, const Site& site,
                                    const kernels::Table& kernels, ConvGradients gradients) {
  return std::make_unique<Winograd>(conv, site, kernels, gradients);
}

}  // namespace podring::tuned
