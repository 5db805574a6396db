#include <cmath>
#include <sstream>

#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

using SequenceOps = BothModes;
LOCKSTEP_IN_BOTH_MODES(SequenceOps);

Tensor integers(std::initializer_list<double> values, const Shape& shape) {
  return from_values(values, shape, DType::i64);
}
auto close_to(const std::vector<double>& values, double margin = 1e-5) { return Pointwise(DoubleNear(margin), values); }

TEST(AlongAnAxis, ValuesAreSummedOrderedTakenAndPut) {
  const Tensor x = from_values({3, 1, 2, 5, 5, 4}, {2, 3});
  EXPECT_THAT(cumsum(x, 0).to_vector(), ElementsAre(3, 1, 2, 8, 6, 6));
  EXPECT_THAT(cumsum(cast(x, DType::i64), -1).to_vector(), ElementsAre(3, 4, 6, 5, 10, 14));
  EXPECT_THAT(sort(x).indices.to_vector(), ElementsAre(1, 2, 0, 2, 0, 1));
  EXPECT_THAT(sort(x, 0, SortOrder::descending).values.to_vector(), ElementsAre(5, 5, 4, 3, 1, 2));
  EXPECT_THAT(top_k(x, 2).indices.to_vector(), ElementsAre(0, 2, 0, 1));
  EXPECT_EQ(top_k(x, 0).values.shape(), Shape({2, 0}));
  EXPECT_THAT(take_along_axis(x, integers({2, 0}, {1, 2}), 1).to_vector(), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(scatter(x, integers({2, 0}, {2, 1}), scalar(9), 1).to_vector(), ElementsAre(3, 1, 9, 9, 5, 4));
  EXPECT_THAT(scatter_add(x, integers({1}, {1, 1}), x, 0).to_vector(), ElementsAre(3, 1, 2, 13, 11, 10));
  EXPECT_THAT(error_of([&] { top_k(x, 4); }), HasSubstr("[top_k] cannot take 4 values from axis 1 of [2, 3]"));
  EXPECT_THAT(error_of([&] { take_along_axis(x, integers({3}, {1, 1}), 1); }), HasSubstr("index 3 is outside [0, 3)"));
  EXPECT_THAT(error_of([&] { scatter(x, integers({0}, {1}), x, 1); }), HasSubstr("the indices [1] do not fit [2, 3]"));
}

TEST(Rotary, TurnsEachPairByItsOwnRate) {
  const Tensor x = from_values({1, 2, 3, 4}, {1, 4});
  const auto turned = [](double a, double b, double angle) {
    return std::pair(a * std::cos(angle) - b * std::sin(angle), b * std::cos(angle) + a * std::sin(angle));
  };
  const Tensor position = integers({5}, {1});
  EXPECT_THAT(
      rotary_embedding(x, position, {.base = 100}).to_vector(),
      close_to({turned(1, 3, 5).first, turned(2, 4, 0.5).first, turned(1, 3, 5).second, turned(2, 4, 0.5).second}));
  EXPECT_THAT(
      rotary_embedding(x, position, {.base = 100, .interleaved = true}).to_vector(),
      close_to({turned(1, 2, 5).first, turned(1, 2, 5).second, turned(3, 4, 0.5).first, turned(3, 4, 0.5).second}));
  EXPECT_THAT(error_of([&] { rotary_embedding(x, arange(3)); }), HasSubstr("do not broadcast"));
}

TEST(CrossEntropy, SmoothsLabelsAndAveragesOverThoseThatCount) {
  const Tensor logits = log(from_values({1, 3, 1, 1, 4, 1}, {3, 2}));
  const double first = -(0.9 * std::log(0.75) + 0.1 * std::log(0.25));
  const double third = -(0.9 * std::log(0.2) + 0.1 * std::log(0.8));
  const Tensor labels = integers({1, -100, 1}, {3});
  CrossEntropyOptions options{.ignore_index = -100, .label_smoothing = 0.2};
  EXPECT_NEAR(sparse_cross_entropy(logits, labels, options).item(), (first + third) / 2, 1e-6);
  options.reduction = Reduction::none;
  EXPECT_THAT(sparse_cross_entropy(logits, labels, options).to_vector(), close_to({first, 0, third}));
}

TEST_P(SequenceOps, SamplingDrawsEachClassAsOftenAsItsChanceSays) {
  Model model;
  auto& random = model.add<Random>("random");
  const auto shares = [&](const SamplingOptions& options) {
    Step draw([&](const Tensor& logits) { return mean(one_hot(random.categorical(logits, options), 5), 0); },
              {.mode = GetParam()});
    return draw(broadcast_to(log(from_values({0, 0.1, 0.4, 0.2, 0.3}, {5})), {20'000, 5})).to_vector();
  };
  EXPECT_THAT(shares({}), close_to({0, 0.1, 0.4, 0.2, 0.3}, 0.012));
  EXPECT_EQ(shares({})[0], 0);
  EXPECT_THAT(shares({.temperature = 0.5}), close_to({0, 1.0 / 30, 16.0 / 30, 4.0 / 30, 9.0 / 30}, 0.012));
  EXPECT_THAT(shares({.temperature = 0}), ElementsAre(0, 0, 1, 0, 0));
  EXPECT_THAT(shares({.top_k = 2}), close_to({0, 0, 4.0 / 7, 0, 3.0 / 7}, 0.012));
  EXPECT_THAT(shares({.top_p = 0.75}), close_to({0, 0, 4.0 / 9, 2.0 / 9, 3.0 / 9}, 0.012));
}

TEST_P(SequenceOps, SamplingGivesOnlyClassesThatHaveAChance) {
  Model model;
  auto& random = model.add<Random>("random");
  const auto draws = [&](const std::vector<double>& logits, const SamplingOptions& options) {
    Step draw([&](const Tensor& x) { return random.categorical(x, options); }, {.mode = GetParam()});
    return draw(broadcast_to(from_values(logits, {3}), {50, 3})).to_vector();
  };
  using ::testing::Each;
  EXPECT_THAT(draws({-INFINITY, INFINITY, 3}, {}), Each(1));
  EXPECT_THAT(draws({-INFINITY, 10, 30}, {.temperature = 1e-38}), Each(2));
  EXPECT_THAT(draws({-3e38, -3e38, -3e38}, {.temperature = 0.5}), Each(::testing::Le(2)));
  for (const double spoiled : {-INFINITY, NAN}) {
    for (const SamplingOptions& options : {SamplingOptions{}, SamplingOptions{.top_k = 2}})
      EXPECT_THAT(error_of([&] { draws({-INFINITY, spoiled, -INFINITY}, options); }), HasSubstr("no class a chance"));
  }
}

TEST_P(SequenceOps, BucketsAndMasksKeepTheResultWithFewTraces) {
  Model model;
  auto& attention = model.add<MultiHeadAttention>("attention", {.heads = 2, .key_size = 3});
  const auto pooled = [&](const PaddedBatch& batch) {
    const Tensor attended = attention(batch.values, Attend{.mask = expand_dims(batch.mask, 1)}, Phase::eval);
    return sum(attended * expand_dims(batch.mask, 2), 1);
  };
  Step step(pooled, {.mode = GetParam()});
  const Buckets buckets = Buckets::up_to(30, 4);
  for (std::int64_t length = 1; length <= 30; ++length) {
    const Tensors sequences{Sampler(length).normal({length, 4}), Sampler(0).normal({(length + 1) / 2, 4})};
    const Tensor result = step(buckets.pad(sequences, 1e3));
    for (const int row : {0, 1}) {
      const Tensor alone = sum(attention(expand_dims(sequences[row], 0), Phase::eval), 1);
      EXPECT_THAT(select(result, 0, row).to_vector(), close_to(alone.to_vector(), 1e-4));
    }
  }
  EXPECT_EQ(step.trace_count(), GetParam() == Mode::graph ? 4 : 0);
  const PaddedBatch labels = Buckets({5, 3}).pad(integers({7, 8}, {1, 2}), -100);
  EXPECT_THAT(labels.values.to_vector(), ElementsAre(7, 8, -100));
  EXPECT_THAT(labels.mask.to_vector(), ElementsAre(1, 1, 0));
  EXPECT_THAT(error_of([&] { buckets.length_for(31); }), HasSubstr("the length 31 is above the longest, 30"));
}

TEST_P(SequenceOps, ARecurrenceOverPaddedSequencesGivesWhatEachGivesAlone) {
  for (const bool reverse : {false, true}) {
    Model model;
    auto& lstm = model.add<Recurrent<LSTMCell>>("lstm", {{.units = 3}, Returns::sequence, reverse});
    Step step(
        [&](const Tensor& x, const Tensor& lengths) {
          const Tensor outputs = lstm(x, Sequences{.lengths = lengths});
          return Tensors{outputs, lstm.unrolled(x, {.lengths = lengths}).state[0],
                         grad(outputs, lstm.variable("cell/kernel"))};
        },
        {.mode = GetParam()});
    const Tensor alone = Sampler(1).normal({1, 2, 4});
    const Tensors padded = step(concat({alone, full({1, 3, 4}, NAN)}, 1), integers({2}, {1}));
    const Tensor expected = lstm(alone);
    EXPECT_THAT(padded[0].to_vector(), close_to(pad(expected, {0, 0, 0}, {0, 3, 0}).to_vector()));
    EXPECT_THAT(padded[1].to_vector(), close_to(select(expected, 1, reverse ? 0 : 1).to_vector()));
    EXPECT_THAT(padded[2].to_vector(), close_to(step(alone, integers({2}, {1}))[2].to_vector()));
  }
}

TEST(Recurrence, GoesOnFromTheStateThatItIsGiven) {
  Model model;
  auto& lstm = model.add<Recurrent<LSTMCell>>("lstm", {{.units = 3}});
  const Tensor x = Sampler(1).normal({2, 6, 4});
  const Tensors halves = split(x, 2, 1);
  const auto [output, memory] = lstm.unrolled(halves[0], {}).state;
  EXPECT_THAT(lstm(halves[1], Sequences{.state = {output, memory}}).to_vector(), close_to(lstm(x).to_vector()));
  EXPECT_THAT(error_of([&] { lstm(x, Sequences{.state = {x}}); }), HasSubstr("has 2 tensors, but 1 are given"));
  EXPECT_THAT(error_of([&] { lstm(x, Sequences{.mask = x > 0}); }), HasSubstr("the mask must be boolean[2, 6]"));
}

TEST_P(SequenceOps, ACacheGivesCausalAttentionTokenByTokenFromTwoTraces) {
  const Tensor queries = Sampler(1).normal({2, 7, 4, 3});
  const Tensor keys = Sampler(2).normal({2, 7, 2, 3});
  const Tensor values = Sampler(3).normal({2, 7, 2, 5});
  KeyValueCache cache(7);
  Step step([&](const Tensors& in) { return cache.attend(in[0], in[1], in[2]); }, {.mode = GetParam()});
  const auto feed = [&](std::int64_t first, std::int64_t end) {
    const std::vector<Range> part{{}, {first, end}};
    return step({slice(queries, part), slice(keys, part), slice(values, part)});
  };
  for (int round = 0; round < 2; ++round) {
    Tensors parts{feed(0, 3)};
    for (int token = 3; token < 7; ++token) parts.push_back(feed(token, token + 1));
    EXPECT_THAT(concat(parts, 1).to_vector(),
                close_to(dot_product_attention(queries, keys, values, {.causal = true}).to_vector()));
    EXPECT_THAT(error_of([&] { feed(0, 1); }), HasSubstr("is full: its capacity is 7 tokens"));
    EXPECT_EQ(cache.positions(1).item(), 7);
    cache.reset();
  }
  EXPECT_EQ(step.trace_count(), GetParam() == Mode::graph ? 2 : 0);
}

TEST(Everyday, TensorsPrintAndAxesShapesAndMasksNeedNoCeremony) {
  const Tensor x = reshape(arange(6, DType::f32), std::vector<int>{2, 3});
  EXPECT_THAT(sum(x, 1).to_vector(), ElementsAre(3, 12));
  EXPECT_EQ(max(x, -2, KeepAxes::yes).shape(), Shape({1, 3}));
  EXPECT_THAT((x * (x > 3) + (x < 1)).to_vector(), ElementsAre(1, 0, 0, 0, 4, 5));
  EXPECT_THAT((0.5 - (x > 4)).to_vector(), ElementsAre(0.5, 0.5, 0.5, 0.5, 0.5, -0.5));
  std::ostringstream shown;
  shown << x / 2 << '|' << (scalar(1) > 0) << '|' << arange(2000) << '|' << x.shape() << '|'
        << Variable(zeros({0}), "empty");
  EXPECT_EQ(shown.str(),
            "f32[2, 3]\n[[0, 0.5, 1],\n [1.5, 2, 2.5]]|boolean[] true|i64[2000] [0, 1, 2, ..., 1997, 1998, 1999]|[2, "
            "3]|empty: f32[0] []");
}

TEST(Summary, ShowsEachLayersOutputAndChangesNothing) {
  Model model;
  auto& net = model.add<Sequential>("net");
  net.append<Conv2D>("conv", {.filters = 4, .kernel = 3});
  auto& norm = net.append<BatchNorm>("norm");
  EXPECT_THAT(summary(model, [&] { net(Sampler(1).normal({2, 8, 8, 1}), Phase::train); }),
              testing::StartsWith("layer     output          parameters  calls\n"
                                  "net       [2, 6, 6, 4]            48  1\n"
                                  "net/conv  [2, 6, 6, 4]            40  1\n"
                                  "net/norm  [2, 6, 6, 4]             8  1\n\nvariable"));
  EXPECT_EQ(norm2(norm.moving_mean()).item(), 0);
}

}  // namespace
}  // namespace lockstep
