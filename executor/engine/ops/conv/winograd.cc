#include "executor/engine/ops/conv/winograd.h"

#include <algorithm>
#include <span>
#include <vector>

namespace podring::tuned {
namespace {

std::vector<kernels::Corner> Tiles(const Shape& image, int blocks, int side) {
  std::vector<kernels::Corner> tiles;
  for (int block = 0; block < blocks; ++block) {
    for (int y = 0; y < image.height; y += side) {
      for (int x = 0; x < image.width; x += side) tiles.push_back({.block = block, .y = y, .x = x});
    }
  }
  return tiles;
}

constexpr int64_t TermsOf(int64_t side) { return (side + 2) * (side + 2); }

// Backward is a convolution too, of the output's gradient by the mirrored filters with their
// channels swapped. The weights' gradient is that convolution's, so the two share a transform.
class Winograd final : public TunedStage {
 public:
  Winograd(const ConvShape& conv, int side, const StageContext& context, ConvGradients gradients)
      : TunedStage(context),
        side_(side),
        transform_(side == 2 ? kernels_.winograd_2x2 : kernels_.winograd_4x4),
        weight_(context, "weight"),
        bias_(context, "bias"),
        gradients_(gradients),
        trains_(gradients == ConvGradients::kAll && weight_.trained() &&
                output_.gradient != nullptr),
        padding_(conv.padding),
        filters_(conv.filters()),
        filter_stride_(OddLines(filters_)),
        row_stride_(RoundUp(conv.input.channels, layout_.lanes)),
        // Each group of tiles takes the filters' terms through the cache once.
        forward_(DirectionTo(conv.output, filters_ > 128 * 128 ? 4 : 1)),
        backward_(DirectionTo(conv.input, filters_ > 64 * 64 ? 4 : 2)),
        term_stride_(OddLines(std::max<int64_t>(row_stride_, conv.output.channels) *
                              std::max(forward_.group, backward_.group) * layout_.lanes)),
        weight_terms_(context.arena.Allocate(terms() * filter_stride_)) {
    for (int64_t tile = 0; tile < backward_.group; ++tile) {
      pairs_.push_back({.input = tile * layout_.lanes, .output = tile * layout_.lanes});
    }
  }

  std::string kernel() const override {
    return side_ == 2 ? "Winograd 2x2 convolution" : "Winograd 4x4 convolution";
  }
  int64_t scratch_floats() const override { return workers_.parts() * part_floats(); }

  void Forward(const Pass& pass) override {
    ShareFilters([&](Range filters) {
      transform_.weights(weight_.Values(pass) + 9 * filters.begin, filters.size(),
                         &weight_terms_[filters.begin], filter_stride_);
    });
    ForEachGroup(forward_, pass, [&](const Group& group) {
      transform_.input(group.input, input_.values(), padding_);
      Multiply(group.input, group.output);
      transform_.output(group.output, bias_.Values(pass), {.data = output_.values()});
    });
  }

  // Uses the weights of the last Forward.
  void Backward(const Pass& pass) override {
    if (gradients_ == ConvGradients::kAll) BiasGradient(bias_, pass);
    if (!trains_ && input_.gradient == nullptr) return;
    ForEachGroup(backward_, pass, [&](const Group& group) {
      transform_.input(group.output, output_.gradient, 2 - padding_);
      if (trains_) SumWeightGradient(group);
      if (input_.gradient == nullptr) return;
      Multiply(group.output, group.input);
      transform_.output(group.input, nullptr, GradientSink(input_, 0));
    });
    if (!trains_) return;
    ShareFilters([&](Range filters) {
      float* sums = SumsOf(pass, 0) + filters.begin;
      for (int part = 1; part < std::min<int64_t>(workers_.parts(), backward_.groups); ++part) {
        for (int64_t term = 0; term < terms() * filter_stride_; term += filter_stride_) {
          kernels_.copy(SumsOf(pass, part) + filters.begin + term,
                        CeilDiv(filters.size(), layout_.lanes),
                        {.data = sums + term, .accumulate = true});
        }
      }
      transform_.gradient(sums, filter_stride_, filters.size(),
                          weight_.Gradient(pass) + 9 * filters.begin);
    });
  }

 private:
  struct Direction {
    std::vector<kernels::Corner> tiles;  // Of what it writes.
    int64_t groups;
    int64_t group;  // The most tiles that are transformed together.
  };
  // A few tiles, with room for their terms on both sides.
  struct Group {
    kernels::WinogradArgs input;
    kernels::WinogradArgs output;
    kernels::Sink sums;  // Its part's, of the gradient of the filters' terms.
  };

  int64_t terms() const { return TermsOf(side_); }

  // A group has up to `blocks` register blocks of tiles, and each part gets as many groups.
  Direction DirectionTo(const Shape& image, int64_t blocks) const {
    std::vector<kernels::Corner> tiles = Tiles(image, layout_.blocks, side_);
    const int64_t count = std::ssize(tiles);
    const int64_t fewest = CeilDiv(count, blocks * kernels_.product_vectors);
    const int64_t groups = std::min(count, RoundUp(fewest, workers_.parts()));
    return {.tiles = std::move(tiles), .groups = groups, .group = CeilDiv(count, groups)};
  }

  // A part's scratch holds the input's terms, the output's, and the sums.
  int64_t part_floats() const {
    return terms() * (2 * term_stride_ + (trains_ ? filter_stride_ : 0));
  }
  float* SumsOf(const Pass& pass, int part) const {
    return pass.scratch + part * part_floats() + 2 * terms() * term_stride_;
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
    Share(direction.groups, [&](int part, Range share) {
      float* scratch = pass.scratch + part * part_floats();
      for (int64_t i = share.begin; i < share.end; ++i) {
        const Range tiles = Range{.end = std::ssize(direction.tiles)}.Part(i, direction.groups);
        const auto terms_of = [&](const Shape& image, float* own) {
          return kernels::WinogradArgs{.tiles = &direction.tiles[tiles.begin],
                                       .num_tiles = tiles.size(),
                                       .channels = image.channels,
                                       .height = image.height,
                                       .width = image.width,
                                       .mirrored = &direction == &backward_,
                                       .terms = own,
                                       .term_stride = term_stride_};
        };
        work({.input = terms_of(input_.shape, scratch),
              .output = terms_of(output_.shape, scratch + terms() * term_stride_),
              .sums = {.data = SumsOf(pass, part), .accumulate = i > share.begin}});
      }
    });
  }

  void Multiply(const kernels::WinogradArgs& from, const kernels::WinogradArgs& to) const {
    const kernels::Strides as_stored = {.row = from.channels, .column = 1};
    const kernels::Strides swapped = {.row = 1, .column = to.channels};
    const kernels::Strides of_terms = {.row = from.num_tiles * layout_.lanes,
                                       .column = layout_.lanes};
    for (int term = 0; term < terms(); ++term) {
      kernels_.product({.a = &weight_terms_[term * filter_stride_],
                        .a_strides = from.mirrored ? swapped : as_stored,
                        .b = from.terms + term * term_stride_,
                        .b_strides = of_terms,
                        .c = {.data = to.terms + term * term_stride_},
                        .c_strides = of_terms,
                        .m = to.channels,
                        .k = from.channels,
                        .n = from.num_tiles});
    }
  }

  void SumWeightGradient(const Group& group) const {
    transform_.rows(group.input, input_.values(), row_stride_);
    for (int term = 0; term < terms(); ++term) {
      kernels_.outer_product({.pairs = pairs_.data(),
                              .num_pairs = group.output.num_tiles,
                              .a = group.output.terms + term * term_stride_,
                              .a_stride = group.output.num_tiles * layout_.lanes,
                              .b = group.input.terms + term * term_stride_,
                              .b_stride = row_stride_,
                              .c = {.data = group.sums.data + term * filter_stride_,
                                    .accumulate = group.sums.accumulate},
                              .c_stride = group.input.channels,
                              .m = group.output.channels,
                              .n = group.input.channels});
    }
  }

  int side_;  // Of a tile.
  const kernels::WinogradKernels& transform_;
  StageVariable weight_;
  StageVariable bias_;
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

std::optional<int> BestWinogradTile(const ConvShape& conv, Layout layout) {
  if (conv.size != 3 || conv.stride != 1 || conv.padding > 2 || conv.groups > 1) return {};
  // In multiplications. A transform's cost is that of moving its terms through the cache.
  constexpr int64_t kTransformCost = 6;
  int64_t least = 0;
  for (const int place : conv.places) least += conv.Uses(place) * conv.filters();
  std::optional<int> best;
  for (const int side : {2, 4}) {
    const int64_t tiles = CeilDiv(conv.output.height, side) * CeilDiv(conv.output.width, side);
    const int64_t tile_cost =
        conv.filters() + kTransformCost * (conv.input.channels + conv.output.channels);
    const int64_t cost = TermsOf(side) * (tiles * tile_cost + conv.filters() / layout.blocks);
    if (cost < least) best = side;
    least = std::min(least, cost);
  }
  return best;
}

std::unique_ptr<Stage> MakeWinograd(const ConvShape& conv, int side, const StageContext& context,
                                    ConvGradients gradients) {
  return std::make_unique<Winograd>(conv, side, context, gradients);
}

}  // namespace podring::tuned
