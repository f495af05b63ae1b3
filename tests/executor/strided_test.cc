// Strided stages against LibTorch on random shapes, with dropout on.

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "executor/engine/lifetimes.h"
#include "tests/executor/stage_bench.h"
#include "tests/executor/trace_writer.h"

namespace podring {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

// A random model of sequences.
class Net : public TraceWriter, public Dice {
 public:
  using Dice::Dice;

  Term Parameter(const Dims& dims) { return Weight(dims, /*trained=*/Between(0, 5) > 0); }
  Term Bias(int64_t size) { return Toss() ? Parameter({size}) : Term(); }
  double Probability() { return Toss() ? 0 : Between(1, 6) / 10.0; }

  // [batch, steps, width], from a layer that only a strided stage takes.
  Term Sequence(int64_t steps, int64_t width) {
    const Term rows = (*this)("conv1d", {Input({2, steps}), Weight({width, 2, 1})});
    return (*this)("transpose.int", {rows, 1, 2});
  }
  Term Linear(const Term& x, int64_t in, int64_t out) {
    const Term weight = Parameter({out, in});
    return (*this)("linear", {x, weight, Bias(out)});
  }
  Term Reshape(const Term& x, const std::vector<Term>& dims) {
    return (*this)("reshape", {x, List(dims)});
  }
  Term Transpose(const Term& x, int one, int other) {
    return (*this)("transpose.int", {x, one, other});
  }
  // Of all the terms, as one row for each sample. Their first dimension is the batch.
  Term Joined(std::vector<Term> terms) {
    for (Term& term : terms) term = Reshape(term, {Batch(), -1});
    return (*this)("cat", {List(terms), 1});
  }
};

struct Trial {
  int cases = 0;
  std::string kernel;  // Some stage of every case must name it.
  bool bf16 = false;
};

void CheckStrided(const Trial& trial, const std::function<Term(Net&)>& build) {
  PinLibraries(BestIsa().value());
  for (int seed = 0; seed < trial.cases && !testing::Test::HasFailure(); ++seed) {
    Net net(seed);
    const Term output = build(net);
    const int capacity = net.Between(1, 11);
    const int samples = net.Toss() ? capacity : net.Between(1, capacity);
    const int parts = net.Between(1, 3);
    const auto purpose =
        net.Between(0, 5) > 0 ? Model::Purpose::kTraining : Model::Purpose::kPrediction;
    const Case test = {
        .model = Model::Create(std::move(net).Import(output), purpose).value(),
        .capacity = capacity,
        .samples = samples,
        .parts = parts,
        .replicas = 1,
        .seed = static_cast<uint64_t>(seed),
        .precision = trial.bf16 ? proto::TrainingSpec::BF16 : proto::TrainingSpec::FLOAT32,
        .weight_scale = 0.25F};
    testing::Message calls;
    for (const proto::Call& call : test.model.function().calls()) calls << " " << BaseName(call);
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << samples << " of " << capacity
                                    << " samples:" << calls);
    Bench tuned(test, proto::TrainingSpec::AUTO);
    KernelCounts counts;
    tuned.Count(counts);
    EXPECT_THAT(counts, testing::Contains(testing::Key(testing::HasSubstr(trial.kernel))));
    ExpectClose(tuned.Run(), Bench(test, proto::TrainingSpec::TORCH).Run(),
                trial.bf16 && MultipliesBf16() ? 3e-2F : 1e-4F);
  }
}

// With an activation, dropout and a residual, in any of the ways that models hold their rows.
Term FeedForward(Net& t, int64_t steps, int64_t width, int64_t hidden) {
  const Term x = t.Sequence(steps, width);
  const bool time_first = t.Toss();
  Term y = t.Linear(time_first ? t.Transpose(x, 0, 1) : x, width, hidden);
  y = t("dropout", {t(t.Toss() ? "gelu" : "silu_", {y}), t.Probability(), true});
  if (t.Toss()) {
    y = t.Linear(y, hidden, width);
  } else {
    const Term bias = t.Parameter({width});
    y = t("addmm", {bias, t.Reshape(y, {-1, hidden}), t.Parameter({hidden, width})});
    y = t.Reshape(y, {time_first ? steps : Batch(), -1, width});
  }
  return t("add.Tensor", {x, time_first ? t.Transpose(y, 0, 1) : y});
}

TEST(StridedStage, Linear) {
  CheckStrided({40, "linear"}, [](Net& t) {
    const int steps = t.Between(1, 40);
    const int width = t.Between(1, 70);
    return FeedForward(t, steps, width, t.Between(1, 150));
  });
}

// They cross every block of a product, and have strides that crowd a cache.
TEST(StridedStage, WideLinear) {
  CheckStrided({4, "linear"}, [](Net& t) {
    const int steps = t.Between(100, 300);
    const int width = t.Toss() ? 128 : t.Between(100, 300);
    return FeedForward(t, steps, width, t.Toss() ? 320 : t.Between(250, 400));
  });
}

TEST(StridedStage, Bf16WhereTheCpuHasIt) {
  PinLibraries(BestIsa().value());
  CheckStrided({6, MultipliesBf16() ? "bf16 linear" : "linear", /*bf16=*/true}, [](Net& t) {
    const int steps = t.Between(8, 70);
    const int width = 2 * t.Between(64, 90);
    return FeedForward(t, steps, width, 2 * t.Between(64, 150));
  });
}

TEST(StridedStage, WeightsThatAreUsedTwice) {
  CheckStrided({12, "linear"}, [](Net& t) {
    const int width = t.Between(65, 90);
    const Term weight = t.Weight({width, width});
    const Term x = t("tanh", {t("linear", {t.Input({width}), weight})});
    return t("matmul", {x, weight});
  });
}

TEST(StridedStage, Conv1d) {
  CheckStrided({80, "conv1d"}, [](Net& t) {
    const int kind = t.Between(0, 5);
    const int groups = kind > 1 ? 1 : t.Between(2, 9);
    const int in = kind == 0 ? 1 : t.Between(1, 40 / groups);
    const int out = groups * (kind == 0 ? 1 : t.Between(1, 70 / groups));
    const int taps = t.Between(1, 5);
    const int dilation = t.Between(1, 6);
    const int stride = std::max(t.Between(-1, 3), 1);
    const int reach = (taps - 1) * dilation;
    const int steps = reach + t.Between(stride + 1, 30);
    Term x = t.Transpose(t.Sequence(steps, in * groups), 1, 2);
    if (t.Toss()) x = t("pad", {x, List({t.Between(0, reach + 2), t.Between(-1, 1)})});
    Term weight = t.Parameter({out, in, taps});
    if (in * taps > 2 && t.Toss())
      weight = t("_weight_norm", {weight, t.Parameter({out, 1, 1}), 0});
    const Term bias = t.Bias(out);
    if (stride == 1 && t.Between(0, 4) == 0) {
      return t("conv1d.padding", {x, weight, bias, 1, "same", dilation, groups});
    }
    const int padding = t.Between(0, reach + 2);
    const Term y = t("conv1d", {x, weight, bias, stride, padding, dilation, groups});
    if (padding < stride || t.Toss()) return t("feature_dropout", {y, t.Probability(), true});
    return t("slice.Tensor", {y, 2, t.Between(0, 1), -padding / stride});
  });
}

// [batch, channels, height, width]
Term Image(Net& t, int channels, int height, int width) {
  return t.Reshape(t.Transpose(t.Sequence(int64_t{height} * width, channels), 1, 2),
                   {Batch(), channels, height, width});
}
// No stage in the lanes takes weights that are computed.
Term Filters(Net& t, const Net::Dims& dims) { return t("clone", {t.Parameter(dims)}); }

TEST(StridedStage, Conv2d) {
  CheckStrided({60, "conv1d"}, [](Net& t) {
    const int kind = t.Between(0, 3);
    const int groups = kind > 1 ? 1 : kind == 0 ? t.Between(2, 80) : t.Between(2, 8);
    const int in = kind == 0 ? 1 : t.Between(1, 20 / groups);
    const int out = groups * (kind == 0 ? 1 : t.Between(1, 40 / groups));
    const auto pair = [&](int low, int high) {
      return List({t.Between(low, high), t.Between(low, high)});
    };
    const Term x = Image(t, in * groups, t.Between(7, 12), t.Between(7, 12));
    const Term weight = Filters(t, {out, in, t.Between(1, 4), t.Between(1, 4)});
    return t("conv2d", {x, weight, t.Bias(out), pair(1, 3), pair(0, 3), pair(1, 2), groups});
  });
}

// Their weights have another layout, and 3x3 ones get there by whole vectors.
TEST(StridedStage, Conv2dWithPatchesOfWholeVectors) {
  CheckStrided({12, "convolution"}, [](Net& t) {
    const int groups = t.Between(1, 2);
    const int in = 16 * t.Between(1, 10);
    const int out = groups * t.Between(1, 20);
    const int side = t.Between(0, 3) == 0 ? 1 : 3;
    const Term x = Image(t, in * groups, t.Between(4, 8), t.Between(4, 8));
    return t("conv2d", {x, Filters(t, {out, in, side, side}), t.Bias(out), 2, 1, 1, groups});
  });
}

TEST(StridedStage, DepthwiseConvolutionOfTheUsualWindows) {
  CheckStrided({20, "depthwise"}, [](Net& t) {
    const int channels = t.Between(2, 40);
    const int side = 1 + 2 * t.Between(1, 3);
    const Term x = Image(t, channels, t.Between(side, 12), t.Between(side, 33));
    const Term weight = Filters(t, {channels, 1, side, side});
    return t("conv2d", {x, weight, {}, t.Between(1, 2), t.Between(0, side / 2), 1, channels});
  });
}

TEST(StridedStage, TransposedConvolution) {
  CheckStrided({20, "transposed"}, [](Net& t) {
    const int groups = t.Toss() ? 1 : t.Between(2, 4);
    const int in = groups * t.Between(1, 12);
    const int out = t.Between(1, 20);
    const int stride = t.Between(1, 3);
    const Term x = Image(t, in, t.Between(5, 20), t.Between(5, 20));
    const Term weight = Filters(t, {in, out, t.Between(1, 4), t.Between(1, 4)});
    return t("conv_transpose2d.input", {x, weight, t.Bias(groups * out), stride, t.Between(0, 2),
                                        t.Between(0, stride - 1), groups, t.Between(1, 2)});
  });
}

TEST(StridedStage, WinogradConvolution) {
  CheckStrided({16, "Winograd"}, [](Net& t) {
    const int kind = t.Between(0, 3);
    const int groups = kind == 0 ? 4 * t.Between(1, 2) : kind == 1 ? 2 : 1;
    const int in = kind == 0 ? 4 : t.Between(16, 140 / groups);
    const int out = groups * (kind == 0 ? 4 : t.Between(16, 140 / groups));
    const Term x = Image(t, in * groups, t.Between(13, 30), t.Between(13, 30));
    const Term weight = Filters(t, {out, in, 3, 3});
    const Term padding = List({t.Between(0, 2), t.Between(0, 2)});
    return t("conv2d", {x, weight, t.Bias(out), 1, padding, 1, groups});
  });
}

TEST(StridedStage, ConvolutionOfAnImageThatAllSamplesShare) {
  CheckStrided({6, "convolution"}, [](Net& t) {
    const int side = t.Toss() ? 3 : 5;
    const Term shared = t("conv2d", {t.Weight({1, 32, 16, 16}), t.Weight({32, 32, side, side}),
                                     t.Weight({32}), 1, side / 2});
    return t("add.Tensor", {Image(t, 32, 16, 16), shared});
  });
}

// With the gates, residuals and activations that follow a norm in ResNets and EfficientNets.
TEST(StridedStage, BatchNormOfImages) {
  CheckStrided({40, "moments"}, [](Net& t) {
    const int channels = t.Between(0, 9) > 0 ? t.Between(2, 40) : 270;
    const int height = t.Between(2, 16);
    const int width = t.Between(2, 16);
    const auto normalized = [&](const Term& x) {
      return t("batch_norm",
               {x, t.Bias(channels), t.Bias(channels), {}, {}, true, 0.1, 1e-2, false});
    };
    const Term x = Image(t, channels, height, width);
    std::vector<Term> values = {x, normalized(Image(t, channels, height, width))};
    for (int steps = t.Between(1, 4); steps > 0; --steps) {
      const Term y = values.back();
      const Term other = values[t.Between(0, static_cast<int>(values.size()) - 1)];
      const std::vector<std::function<Term()>> choices = {
          [&] { return t("add.Tensor", {y, other}); },
          [&] { return t("add.Tensor", {normalized(x), y}); },
          [&] { return t(t.Toss() ? "silu" : "tanh", {y}); },
          [&] { return t("mul.Tensor", {t("adaptive_avg_pool2d", {other, List({1, 1})}), y}); },
          [&] { return t("mul.Tensor", {y, t("mean.dim", {x, List({1, 2, 3}), true})}); },
          [&] { return t("mul.Tensor", {y, t.Parameter({1, channels, 1, 1})}); }};
      values.push_back(choices[t.Between(0, static_cast<int>(choices.size()) - 1)]());
    }
    return values.back();
  });
}

// The kernels take such a map in parts, along both its pixels and its channels.
TEST(StridedStage, BatchNormOfALargeAndWideMap) {
  CheckStrided({2, "moments"}, [](Net& t) {
    const int channels = t.Between(1025, 1050);
    const Term y = t("batch_norm", {Image(t, channels, 17, 16),
                                    t.Bias(channels),
                                    t.Bias(channels),
                                    {},
                                    {},
                                    true,
                                    0.1,
                                    1e-2,
                                    false});
    return t("tanh", {t("add.Tensor", {y, Image(t, channels, 17, 16)})});
  });
}

TEST(StridedStage, LayersOfImages) {
  CheckStrided({110, "conv1d"}, [](Net& t) {
    const int channels = 2 * t.Between(1, 40);
    const Term x = Image(t, channels, 2 * t.Between(2, 5), 3 * t.Between(2, 4));
    const auto pair = [&](int low, int high) {
      return List({t.Between(low, high), t.Between(low, high)});
    };
    const std::vector<std::function<Term()>> choices = {
        [&] { return t("max_pool2d", {x, pair(2, 3), pair(1, 3), pair(0, 1), 1, t.Toss()}); },
        [&] {
          return t("max_pool1d", {t("flatten.using_ints", {x, 2}), 3, 2, 1, t.Between(1, 2)});
        },
        [&] {
          return t("avg_pool2d", {x, pair(2, 3), pair(1, 3), pair(0, 1), t.Toss(), t.Toss()});
        },
        [&] { return t("adaptive_avg_pool2d", {x, pair(1, 7)}); },
        [&] { return t("upsample_nearest2d.vec", {x, {}, List({2.0, t.Between(2, 9) / 3.0})}); },
        [&] { return t("_upsample_nearest_exact2d", {x, pair(1, 25)}); },
        [&] { return t("upsample_bilinear2d", {x, pair(1, 25), t.Toss()}); },
        [&] { return t("upsample_bilinear2d.vec", {x, {}, t.Toss(), List({1.7, 2.0})}); },
        [&] { return t("pad", {x, List({3, t.Between(0, 2), t.Between(0, 3), 1}), "reflect"}); },
        [&] {
          return t("group_norm", {x, t.Toss() ? 2 : channels / 2, t.Bias(channels), {}, 1e-2});
        },
        [&] {
          const Term weight = Filters(t, {channels, 5, 4});
          return t("conv_transpose1d", {t("flatten.using_ints", {x, 2}), weight, t.Bias(5), 2, 1});
        },
        [&] {
          const Term kept =
              t("bernoulli_.float", {t("empty.memory_format", {List({Batch(), 1, 1, 1})}), 0.6});
          return t("mul.Tensor", {x, t("div_.Tensor", {kept, 0.6})});
        }};
    return choices[t.Between(0, static_cast<int>(choices.size()) - 1)]();
  });
}

TEST(StridedStage, RecurrentLayers) {
  CheckStrided({60, "conv1d"}, [](Net& t) {
    constexpr std::pair<const char*, int> kKinds[] = {
        {"lstm", 4}, {"gru", 3}, {"rnn_tanh", 1}, {"rnn_relu", 1}};
    const auto [kind, gates] = kKinds[std::max(t.Between(-1, 3), t.Between(0, 1))];
    const int steps = t.Between(1, 9);
    const int width = t.Between(1, 20);
    const int hidden = t.Between(1, 40);
    const int layers = t.Between(1, 3);
    const int directions = t.Between(1, 2);
    const bool biased = t.Toss();
    const bool packed = t.Between(0, 2) == 0;
    const bool batch_first = packed || t.Toss();
    const Term lengths = t.Input({}, kInt64);
    const Term x = t.Sequence(steps, width);
    std::vector<Term> weights;
    for (int i = 0; i < layers * directions; ++i) {
      weights.push_back(
          t.Parameter({gates * hidden, i < directions ? width : hidden * directions}));
      weights.push_back(t.Parameter({gates * hidden, hidden}));
      for (int bias = 0; biased && bias < 2; ++bias)
        weights.push_back(t.Parameter({gates * hidden}));
    }
    std::vector<Term> states;
    for (int i = 0; i < (gates == 4 ? 2 : 1); ++i) {
      const Term dims = List({layers * directions, Batch(), hidden});
      states.push_back(t.Toss()
                           ? t("zeros", {dims})
                           : t("expand", {t.Parameter({layers * directions, 1, hidden}), dims}));
    }
    const int count = 1 + static_cast<int>(states.size());
    std::vector<Term> results =
        packed ? t.Several(count, std::string(kPackedRnn),
                           {x, lengths, List(states), List(weights), kind, biased, layers, 0.0,
                            true, directions == 2})
               : t.Several(count, std::string(kind) + ".input",
                           {batch_first ? x : t.Transpose(x, 0, 1),
                            gates == 4 ? List(states) : states[0], List(weights), biased, layers,
                            t.Probability(), true, directions == 2, batch_first});
    for (int i = batch_first ? 1 : 0; i < count; ++i) results[i] = t.Transpose(results[i], 0, 1);
    if (packed) {
      results[0] = t("select.int", {results[0], 1, 0});
      results[0] = t("masked_fill.Scalar",
                     {results[0], t("unsqueeze", {t("eq.Scalar", {lengths, 0}), 1}), 0});
    }
    return t.Toss() ? t.Joined(results) : results[t.Between(0, count - 1)];
  });
}

struct Heads {
  int count = 0;
  int queries = 0;
  int keys = 0;
  int width = 0;
  Term query;  // [batch, head, step, width], like the next two.
  Term key;
  Term value;
  Term hidden;  // A mask of keys, which hides some at the end of each sample.
};

Heads RandomHeads(Net& t, int sharers = 1) {
  Heads h = {
      .count = sharers * t.Between(1, 3), .queries = t.Between(1, 70), .width = t.Between(1, 40)};
  h.keys = t.Toss() ? h.queries : t.Between(1, 70);
  const auto split = [&](const Term& x, int heads) {
    return t.Transpose(t.Reshape(x, {Batch(), -1, heads, h.width}), 1, 2);
  };
  const Term marks = t.Input({h.keys}, kInt64);
  h.query = split(t.Sequence(h.queries, h.count * h.width), h.count);
  const int own = h.count / sharers;
  const std::vector<Term> halves =
      t.Several(2, "chunk", {t.Sequence(h.keys, 2 * own * h.width), 2, 2});
  h.key = split(halves[0], own);
  h.value = t.Toss() ? h.key : split(halves[1], own);
  h.hidden =
      t.Reshape(t(t.Toss() ? "eq.Scalar" : "ne.Scalar", {marks, 0}), {Batch(), 1, 1, h.keys});
  return h;
}

TEST(StridedStage, ScaledDotProductAttention) {
  CheckStrided({40, "attention"}, [](Net& t) {
    const int sharers = t.Between(1, 2);
    const Heads h = RandomHeads(t, sharers);
    const int kind = t.Between(0, 4);
    Term mask;
    if (kind == 0) mask = t("logical_not", {h.hidden});
    if (kind == 1) mask = t.Parameter({h.count, h.queries, h.keys});
    if (kind == 2) mask = t("tril", {t("ones", {List({h.queries, h.keys}), 11}), t.Between(-2, 5)});
    return t("scaled_dot_product_attention",
             {h.query, h.key, h.value, mask, t.Probability(), kind == 3,
              t.Toss() ? Term(0.3) : Term(), sharers > 1});
  });
}

TEST(StridedStage, AttentionAsProductsAndASoftmax) {
  CheckStrided({40, "attention"}, [](Net& t) {
    const Heads h = RandomHeads(t);
    const auto merged = [&](const Term& x) { return t("flatten.using_ints", {x, 0, 1}); };
    const int spelling = t.Between(0, 2);
    Term scores;
    if (spelling == 0) scores = t("matmul", {h.query, t.Transpose(h.key, -1, -2)});
    if (spelling == 1) scores = t("einsum", {"bhqd,bhkd->bhqk", List({h.query, h.key})});
    if (spelling == 2) {
      scores = t("bmm", {merged(h.query), t.Transpose(merged(h.key), 1, 2)});
      scores = t.Reshape(scores, {Batch(), h.count, h.queries, h.keys});
    }
    if (t.Toss())
      scores = t("add.Tensor", {scores, t.Parameter({t.Toss() ? h.queries : 1, h.keys})});
    if (t.Toss()) scores = t("masked_fill.Scalar", {scores, h.hidden, -30});
    scores = t("div.Tensor", {scores, 2.5});
    const Term weights = t("dropout", {t("softmax.int", {scores, -1}), t.Probability(), true});
    Term out;
    if (spelling == 0) out = t("matmul", {weights, h.value});
    if (spelling == 1) out = t("einsum", {"bhqk,bhkd->bqhd", List({weights, h.value})});
    if (spelling == 2) out = t("bmm", {merged(weights), merged(h.value)});
    // Weights that are also returned are computed twice.
    return t.Joined(t.Between(0, 3) == 0 ? std::vector{out, weights} : std::vector{out});
  });
}

TEST(StridedStage, CausalMaskOfInfinities) {
  CheckStrided({8, "attention"}, [](Net& t) {
    const Heads h = RandomHeads(t);
    const Term later = t("triu", {t("ones", {List({h.queries, h.keys}), 11}), 1});
    const Term scores = t("matmul", {h.query, t.Transpose(h.key, -1, -2)});
    return t("matmul",
             {t("softmax.int", {t("masked_fill_.Scalar", {scores, later, kNever}), 3}), h.value});
  });
}

TEST(StridedStage, CrossEntropyOfTokens) {
  CheckStrided({20, "cross-entropy"}, [](Net& t) {
    const int steps = t.Between(2, 12);
    const int classes = t.Between(kMostInteger + 1, 300);
    const Term tokens = t.Input({steps}, kInt64);
    const Term logits = t("slice.Tensor", {t.Sequence(steps + 1, classes), 1, 0, -1});
    const bool flat = t.Toss();
    const Term x = flat ? t.Reshape(logits, {-1, classes}) : t.Transpose(logits, 1, 2);
    const Term y = flat ? t.Reshape(tokens, {-1}) : tokens;
    const int ignored = t.Between(-1, 1);
    return t.Reshape(t("cross_entropy_loss", {x, y, {}, 0, ignored, t.Probability()}),
                     {Batch(), -1});
  });
}

TEST(StridedStage, Norms) {
  CheckStrided({50, "conv1d"}, [](Net& t) {
    const int steps = t.Between(3, 20);
    const int width = t.Between(3, 80);
    const Term x = t.Sequence(steps, width);
    const int kind = t.Between(0, 4);
    if (kind == 0) return t("layer_norm", {x, List({steps, width}), t.Parameter({steps, width})});
    const Term weight = t.Bias(width);
    if (kind == 1) return t("rms_norm", {x, List({width}), weight, 1e-3});
    const Term bias = t.Bias(width);
    if (kind == 2) return t("layer_norm", {x, List({width}), weight, bias, 1e-3});
    const Term channels = t.Toss() ? t.Transpose(x, 1, 2) : t.Reshape(x, {-1, width, 1});
    if (kind == 3) {
      return t("instance_norm",
               {t.Transpose(x, 1, 2), weight, bias, {}, {}, true, 0.1, 1e-3, false});
    }
    const Term mean = t.Weight({width}, false, "running_mean");
    const Term variance = t.Weight({width}, false, "running_var");
    const Term y =
        t("batch_norm", {channels, weight, bias, mean, variance, true, 0.2, 1e-3, false});
    return t.Joined({t("tanh", {y})});
  });
}

// Values of [batch, a, b, c] in any order of memory, and each read by any later step.
TEST(StridedStage, ViewsArithmeticAndReductions) {
  CheckStrided({150, "conv1d"}, [](Net& t) {
    const std::vector<int64_t> dims = {t.Between(2, 5), t.Between(2, 20), t.Between(2, 20)};
    const auto whole = [&](const Term& x) {
      return t.Reshape(x, {Batch(), dims[0], dims[1], dims[2]});
    };
    std::vector<Term> values = {whole(t.Sequence(dims[0], dims[1] * dims[2])),
                                whole(t.Transpose(t.Sequence(dims[2], dims[0] * dims[1]), 1, 2))};
    for (int steps = t.Between(1, 5); steps > 0; --steps) {
      const Term x = values.back();
      const Term y = values[t.Between(0, static_cast<int>(values.size()) - 1)];
      const int axis = t.Between(1, 3);
      const int64_t size = dims[axis - 1];
      const auto positive = [&](const Term& v) { return t("add.Tensor", {t("abs", {v}), 0.5}); };
      const auto part = [&](const Term& v, int64_t first) {
        return t("slice.Tensor", {v, axis, first, first + size});
      };
      const std::vector<std::function<Term()>> choices = {
          [&] { return t("sub.Tensor", {x, y, t.Between(1, 2)}); },
          [&] { return t("mul.Tensor", {y, x}); },
          [&] { return t("div.Tensor", {x, positive(y)}); },
          [&] { return t("mul.Tensor", {x, t("detach", {y})}); },
          [&] { return t("mul_.Tensor", {t("clone", {x}), t.Parameter({dims[1], 1})}); },
          [&] { return t("rsub.Scalar", {t("pow.Tensor_Scalar", {positive(x), -0.5}), 2}); },
          [&] { return t("log", {positive(t("exp", {t("tanh", {x})}))}); },
          [&] { return t("add.Tensor", {x, t("mean.dim", {y, List({axis}), true})}); },
          [&] { return t("add.Tensor", {x, t("sum.dim_IntList", {y, List({1, 3}), true})}); },
          [&] { return t("mul.Tensor", {x, t("var.dim", {y, List({axis}), t.Toss(), true})}); },
          [&] { return t(t.Toss() ? "softmax.int" : "log_softmax.int", {x, axis}); },
          [&] { return t("dropout", {x, 0.3, true}); },
          [&] { return t("mul.Tensor", {x, t("exp", {t("neg", {t.Parameter({})})})}); },
          [&] { return part(t("cat", {List({x, y}), axis}), t.Between(0, 2)); },
          [&] {
            return t("select.int", {t("stack", {List({x, y}), axis}), axis, t.Between(-2, 1)});
          },
          [&] { return t("glu", {t("cat", {List({x, y}), axis}), axis}); },
          [&] {
            return part(t("repeat",
                          {x, List({1, axis == 1 ? 2 : 1, axis == 2 ? 2 : 1, axis == 3 ? 2 : 1})}),
                        1);
          },
          [&] { return t("pad", {x, List({1, -1, -1, 1}), "constant", 0.5}); },
          [&] {
            const Term padded = t("pad", {t("flatten.using_ints", {x, 1, 2}), List({2, 1}),
                                          t.Toss() ? "replicate" : "circular"});
            return whole(t("avg_pool1d", {padded, 4, 1}));
          },
          [&] {
            const Term windows = t("unfold", {t("cat", {List({x, y}), axis}), axis, size + 1, 1});
            return t("mean.dim", {windows, List({-1})});
          },
          [&] { return whole(t.Transpose(x, 1, axis)); },
          [&] { return t("matmul", {t("matmul", {x, t.Transpose(y, 2, 3)}), x}); },
          [&] { return t("matmul", {t.Parameter({dims[1], dims[1]}), x}); },
          [&] {
            return t("einsum",
                     {"abcd,bde->abce", List({x, t.Parameter({dims[0], dims[2], dims[2]})})});
          },
          [&] { return t("add.Tensor", {x, t("cos", {t.Parameter({dims[2]})})}); },
          [&] {
            return t("where.self",
                     {t("eq.Scalar", {t("dropout", {positive(y), 0.5, true}), 0}), x, y});
          }};
      values.push_back(choices[t.Between(0, static_cast<int>(choices.size()) - 1)]());
    }
    return values.back();
  });
}

// No stage can end where time comes first, or where the batch is merged with it.
TEST(StridedStage, HasLibTorchRunACallThatItCannotBeCutOffFrom) {
  CheckStrided({30, "LibTorch"}, [](Net& t) {
    const int steps = t.Between(2, 9);
    const int width = t.Between(2, 20);
    const Term tokens = t.Input({steps}, kInt64);
    const bool merged = t.Toss();
    const auto arranged = [&](const Term& x, int size) {
      return merged ? t.Reshape(x, {-1, 1, size})
                    : t.Transpose(t.Reshape(x, {Batch(), -1, size}), 0, 1);
    };
    const Term x = t.Linear(arranged(t.Sequence(steps, width), width), width, width);
    const std::vector<std::function<Term()>> choices = {
        [&] { return t("softplus", {x}); },
        [&] { return t("mul.Tensor", {x, t("ge.Scalar", {arranged(tokens, 1), 3})}); },
        [&] { return t("sub.Tensor", {x, t.Several(2, "max.dim", {t("sin", {x}), 2, true})[0]}); },
        [&] { return t("cumsum", {x, 1}); }, [&] { return t("prelu", {x, t.Parameter({1})}); }};
    const Term y = t.Linear(choices[t.Between(0, 4)](), width, 3);
    return t.Joined({merged ? y : t.Transpose(y, 0, 1)});
  });
}

TEST(StridedStage, BatchNormOfChannelsThatAreNotInOrder) {
  CheckStrided({4, "conv1d"}, [](Net& t) {
    const Term x = t.Reshape(t.Transpose(t.Sequence(3, 4), 1, 2), {Batch(), 12, 1});
    const Term mean = t.Weight({12}, false, "running_mean");
    const Term variance = t.Weight({12}, false, "running_var");
    return t("batch_norm", {x, {}, {}, mean, variance, true, 0.2, 0.1, false});
  });
}

TEST(StridedStage, HeadsThatShareTheirWeightsShareTheirDropout) {
  CheckStrided({4, "softmax"}, [](Net& t) {
    const Term x = t.Sequence(5, 6);
    const Term weights = t("softmax.int", {t("matmul", {x, t.Transpose(x, 1, 2)}), -1});
    const Term values = t.Transpose(t.Reshape(x, {Batch(), 5, 3, 2}), 1, 2);
    return t("matmul", {t("unsqueeze", {t("dropout", {weights, 0.4, true}), 1}), values});
  });
}

// The lowering would take the write for a new value, which the older view does not see.
TEST(StridedStage, LeavesAWriteThroughAViewToLibTorch) {
  PinLibraries(BestIsa().value());
  for (const bool through_dropout : {false, true}) {
    Net t(0);
    const Term x = t.Sequence(5, 6);
    t("mul_.Tensor",
      {through_dropout ? t("dropout", {x, 0.0, true}) : t("select.int", {x, 1, 2}), 3});
    const Term output = t.Linear(x, 6, 4);
    const Case test = {.model = Model::Create(std::move(t).Import(output)).value(),
                       .capacity = 3,
                       .samples = 3,
                       .parts = 1,
                       .replicas = 1};
    ExpectClose(Bench(test, proto::TrainingSpec::AUTO).Run(),
                Bench(test, proto::TrainingSpec::TORCH).Run());
  }
}

TEST(PackByLifetime, SharesMemoryOnlyBetweenBlocksThatNeverMeet) {
  Dice dice(0);
  std::vector<Lifetime> blocks(300);
  int64_t total = 0;
  for (Lifetime& block : blocks) {
    block.first = dice.Between(0, 100);
    block.last = block.first + dice.Between(0, 5);
    total += block.size = dice.Between(1, 50);
  }
  const Packing packing = PackByLifetime(blocks);
  EXPECT_LT(packing.size, total / 5);
  for (size_t i = 0; i < blocks.size(); ++i) {
    EXPECT_LE(packing.offsets[i] + blocks[i].size, packing.size);
    for (size_t j = 0; j < i; ++j) {
      if (blocks[i].last < blocks[j].first || blocks[j].last < blocks[i].first) continue;
      EXPECT_TRUE(packing.offsets[i] + blocks[i].size <= packing.offsets[j] ||
                  packing.offsets[j] + blocks[j].size <= packing.offsets[i]);
    }
  }
}

}  // namespace
}  // namespace podring
