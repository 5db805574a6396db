#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "kernels/across_ranks.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/normalization.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/columns-inl.hpp"
#include "kernels/relu-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

/// What a pass needs per channel. The first four normalise; the rest are the gradients' own.
enum Table { means, scales, betas, inverse_deviations, first_free };

struct Tables {
  float* data;
  std::int64_t pitch;

  HWY_INLINE float* operator[](int table) const { return data + table * pitch; }
  HWY_INLINE Floats load(int table, const Strip& strip) const { return Whole{}.load((*this)[table] + strip.column); }
};

/// A `FusedRelu` or a clip, in a form that stays in registers.
struct Activation {
  explicit Activation(FusedRelu relu, std::optional<Bounds> clip = {})
      : present(relu || clip), clips(clip.has_value()), slope(relu.value_or(1.0F)), bounds(clip.value_or(Bounds{})) {}

  HWY_INLINE Floats of(Floats x) const {
    if (!clips) return present ? relu(float_tag, x, slope) : x;
    return hn::IfThenElse(x < splat(bounds.low), splat(bounds.low),
                          hn::IfThenElse(x > splat(bounds.high), splat(bounds.high), x));
  }
  /// A ReLU keeps the sign, so its gate may look at `x` in place of its output.
  HWY_INLINE Floats gate(Floats gradient, Floats x) const {
    return clips ? hn::IfThenZeroElse(hn::Or(x<splat(bounds.low), x> splat(bounds.high)), gradient)
                 : relu_gradient(float_tag, gradient, x, slope);
  }

  bool present;
  bool clips;
  float slope;
  Bounds bounds;
};

/// The forward pass for one strip. The gradients recompute the output through it too, and so get its very bits.
struct Affine {
  HWY_INLINE Affine(const Tables& tables, const Strip& strip)
      : mean(tables.load(means, strip)), scale(tables.load(scales, strip)), beta(tables.load(betas, strip)) {}

  HWY_INLINE Floats output(Floats centered) const { return mul_add(centered, scale, beta); }
  HWY_INLINE Floats gated(Floats gradient, Floats centered, Activation after) const {
    return after.present ? after.gate(gradient, output(centered)) : gradient;
  }

  Floats mean;
  Floats scale;
  Floats beta;
};

struct Plan {
  NormalizationShape shape;
  Columns columns;
  Activation after;
  Activation before;

  Tables tables(const Operands& operands) const { return {columns.tables(operands.scratch), columns.pitch()}; }
};

/// Without `beta`, its table is zero.
void fill_tables(const Plan& plan, Tables tables, const float* gamma, const float* beta, const float* mean,
                 const float* variance) {
  const Floats epsilon = splat(static_cast<float>(plan.shape.epsilon));
  for_each_vector(plan.shape.channels, [&](std::int64_t channel, auto access) LOCKSTEP_LAMBDA {
    const Floats inverse = splat(1) / hn::Sqrt(access.load(variance + channel) + epsilon);
    Whole{}.store(access.load(mean + channel), tables[means] + channel);
    Whole{}.store(access.load(gamma + channel) * inverse, tables[scales] + channel);
    Whole{}.store(beta == nullptr ? splat(0) : access.load(beta + channel), tables[betas] + channel);
    Whole{}.store(inverse, tables[inverse_deviations] + channel);
  });
  plan.columns.repeat(tables[means], inverse_deviations);
}

/// Sums the distances from an origin, and their squares. In float, a strip measures from its own first row, which
/// bounds the cancellation; in double, those sums are moved to the origin that all strips share.
template <class Access>
HWY_INLINE void add_moments(const float* x, const float* origins, const Strip& strip, Access access, double* sums,
                            double* squares) {
  const Floats first = access.load(x + strip.begin);
  Floats sum = splat(0);
  Floats square = splat(0);
  for (std::int64_t index = strip.begin + strip.stride; index < strip.end; index += strip.stride) {
    const Floats distance = access.load(x + index) - first;
    sum = sum + distance;
    square = mul_add(distance, distance, square);
  }
  HWY_ALIGN float staged[3][lanes];
  hn::Store(access.keep(first, Whole{}.load(origins)), float_tag, staged[0]);
  hn::Store(sum, float_tag, staged[1]);
  hn::Store(square, float_tag, staged[2]);
  const Doubles rows = hn::Set(double_tag, static_cast<double>(strip.rows));
  for (std::int64_t lane = 0; lane < lanes; lane += double_lanes) {
    const Doubles shift = widen(staged[0] + lane) - widen(origins + lane);
    const Doubles local = widen(staged[1] + lane);
    const Doubles moved = mul_add(rows, shift, local);
    add_to(sums + lane, moved);
    add_to(squares + lane, mul_add(shift, moved + local, widen(staged[2] + lane)));
  }
}

void compute_statistics(const Plan& plan, const Operands& operands, float* mean, float* variance) {
  const float* x = operands.input(0);
  const Tables tables = plan.tables(operands);
  float* origins = tables[means];
  copy_floats(x, plan.shape.channels, origins);
  plan.columns.repeat(origins, 1);
  const double* totals = plan.columns.sum(
      operands.scratch, std::array{x}, [=](const Strip& strip, auto access, double* sums) LOCKSTEP_LAMBDA {
        add_moments(x, origins + strip.column, strip, access, sums, sums + tables.pitch);
      });
  const double share = 1 / static_cast<double>(plan.shape.rows);
  const std::int64_t channels = plan.shape.channels;
  std::vector<double> own(plan.shape.across_ranks ? 2 * channels : 0);
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    const double shift = totals[channel] * share;
    double spread = std::max(totals[tables.pitch + channel] * share - shift * shift, 0.0);
    // A variance that overflows would give a channel of zeros, which nothing would notice.
    if (spread > std::numeric_limits<float>::max()) spread = NAN;
    if (plan.shape.across_ranks) {
      own[channel] = origins[channel] + shift;
      own[channels + channel] = spread;
    } else {
      mean[channel] = canonical_float(origins[channel] + shift);
      variance[channel] = canonical_float(spread);
    }
  }
  if (plan.shape.across_ranks) pool_moments(plan.shape, std::move(own), operands);
}

void apply_statistics(const Plan& plan, const Operands& operands, const float* mean, const float* variance) {
  const float* x = operands.input(0);
  float* y = operands.output(0);
  const Tables tables = plan.tables(operands);
  fill_tables(plan, tables, operands.input(1), operands.input(2), mean, variance);
  plan.columns.apply(std::array{x}, y, [=, after = plan.after](const Strip& strip, auto access) LOCKSTEP_LAMBDA {
    const Affine affine(tables, strip);
    for (std::int64_t index = strip.begin; index < strip.end; index += strip.stride) {
      const Floats value = affine.output(access.load(x + index) - affine.mean);
      access.store(canonical(after.of(value)), y + index);
    }
  });
}

void run_batch_norm(const Plan& plan, const Operands& operands) {
  compute_statistics(plan, operands, operands.output(1), operands.output(2));
  apply_statistics(plan, operands, operands.output(1), operands.output(2));
}

void run_normalize(const Plan& plan, const Operands& operands) {
  apply_statistics(plan, operands, operands.input(3), operands.input(4));
}

/// What both gradients read, from input `first` on: (dy, x, gamma, mean, variance[, beta]).
struct Backward {
  Backward(const Plan& plan, const Operands& operands, std::size_t first)
      : dy(operands.input(first)), x(operands.input(first + 1)), tables(plan.tables(operands)), after(plan.after) {
    fill_tables(plan, tables, operands.input(first + 2), after.present ? operands.input(first + 5) : nullptr,
                operands.input(first + 3), operands.input(first + 4));
  }

  const float* dy;
  const float* x;
  Tables tables;
  Activation after;
};

/// With c = x - mean: dx = scale (dy - offset - slope c).
enum GradientTable { offsets = first_free, slopes, gradient_tables };

void run_gradient(const Plan& plan, const Operands& operands) {
  const Backward in(plan, operands, 0);
  const std::int64_t pitch = in.tables.pitch;
  const double* totals = plan.columns.sum(
      operands.scratch, std::array{in.dy, in.x}, [=](const Strip& strip, auto access, double* sums) LOCKSTEP_LAMBDA {
        const Affine affine(in.tables, strip);
        Floats sum = splat(0);
        Floats product = splat(0);
        for (std::int64_t index = strip.begin; index < strip.end; index += strip.stride) {
          const Floats centered = access.load(in.x + index) - affine.mean;
          const Floats dy = affine.gated(access.load(in.dy + index), centered, in.after);
          sum = sum + dy;
          product = mul_add(dy, centered, product);
        }
        add_to(sums, sum);
        add_to(sums + pitch, product);
      });

  const BatchSums batch(plan.shape, totals, pitch, gradient_sum_kinds);
  for (std::int64_t channel = 0; channel < plan.shape.channels; ++channel) {
    const double inverse = in.tables[inverse_deviations][channel];
    operands.output(1)[channel] = canonical_float(totals[pitch + channel] * inverse);
    operands.output(2)[channel] = canonical_float(totals[channel]);
    in.tables[offsets][channel] = static_cast<float>(batch.mean(0, channel));
    in.tables[slopes][channel] = static_cast<float>(batch.mean(1, channel) * inverse * inverse);
  }
  plan.columns.repeat(in.tables[offsets], 2);

  float* dx = operands.output(0);
  plan.columns.apply(
      std::array{in.dy, in.x}, dx, [in, before = plan.before, dx](const Strip& strip, auto access) LOCKSTEP_LAMBDA {
        const Affine affine(in.tables, strip);
        const Floats offset = in.tables.load(offsets, strip);
        const Floats slope = in.tables.load(slopes, strip);
        for (std::int64_t index = strip.begin; index < strip.end; index += strip.stride) {
          const Floats x = access.load(in.x + index);
          const Floats centered = x - affine.mean;
          const Floats dy = affine.gated(access.load(in.dy + index), centered, in.after);
          const Floats value = affine.scale * neg_mul_add(slope, centered, dy - offset);
          access.store(canonical(before.present ? relu_gradient(float_tag, value, x, before.slope) : value),
                       dx + index);
        }
      });
}

/// With c = x - mean, and u and dy less their means:
///   gradient of dy = scale u + x_from_dy c + w
///   gradient of x = x_from_u u + x_from_dy dy + x_from_c c
enum SecondTable { u_means = first_free, dy_means, ws, x_from_u, x_from_dy, x_from_c, second_tables };
enum SecondSum { sum_u, sum_dy, sum_u_c, sum_dy_c, sum_u_dy, second_sums };
static_assert(second_sums == second_gradient_sum_kinds);

const double* sum_second_terms(const Plan& plan, const Operands& operands, const Backward& in) {
  return plan.columns.sum(operands.scratch, std::array{operands.input(0), in.dy, in.x},
                          [in, us = operands.input(0)](const Strip& strip, auto access, double* totals)
                              LOCKSTEP_LAMBDA {
                                const Affine affine(in.tables, strip);
                                Floats sums[second_sums] = {splat(0), splat(0), splat(0), splat(0), splat(0)};
                                for (std::int64_t index = strip.begin; index < strip.end; index += strip.stride) {
                                  const Floats centered = access.load(in.x + index) - affine.mean;
                                  const Floats dy = affine.gated(access.load(in.dy + index), centered, in.after);
                                  const Floats u = access.load(us + index);
                                  sums[sum_u] = sums[sum_u] + u;
                                  sums[sum_dy] = sums[sum_dy] + dy;
                                  sums[sum_u_c] = mul_add(u, centered, sums[sum_u_c]);
                                  sums[sum_dy_c] = mul_add(dy, centered, sums[sum_dy_c]);
                                  sums[sum_u_dy] = mul_add(u, dy, sums[sum_u_dy]);
                                }
#pragma GCC unroll 5
                                for (int kind = 0; kind < second_sums; ++kind)
                                  add_to(totals + kind * in.tables.pitch, sums[kind]);
                              });
}

/// With h the normalised x, the scalar to differentiate is
///   rows (scale (cov(u, dy) - E[u h] E[dy h]) + v E[dy h] + w E[dy]).
void fill_second_tables(const Plan& plan, const Operands& operands, const Tables& tables, const double* totals) {
  const BatchSums batch(plan.shape, totals, tables.pitch, second_sums);
  for (std::int64_t channel = 0; channel < plan.shape.channels; ++channel) {
    const auto average = [&](SecondSum kind) { return batch.mean(kind, channel); };
    const auto own = [&](SecondSum kind) { return totals[kind * tables.pitch + channel]; };
    const double inverse = tables[inverse_deviations][channel];
    const double scale = tables[scales][channel];
    const double u_h = average(sum_u_c) * inverse;
    const double dy_h = average(sum_dy_c) * inverse;
    const double unexplained = average(sum_u_dy) - average(sum_u) * average(sum_dy) - u_h * dy_h;
    const double h_from_u = -scale * dy_h;
    const double h_from_dy = operands.input(1)[channel] - scale * u_h;
    const double along_h = h_from_u * u_h + h_from_dy * dy_h + scale * unexplained;
    tables[u_means][channel] = static_cast<float>(average(sum_u));
    tables[dy_means][channel] = static_cast<float>(average(sum_dy));
    tables[ws][channel] = operands.input(2)[channel];
    tables[x_from_u][channel] = static_cast<float>(inverse * h_from_u);
    tables[x_from_dy][channel] = static_cast<float>(inverse * h_from_dy);
    tables[x_from_c][channel] = static_cast<float>(-inverse * inverse * along_h);
    const double own_unexplained = own(sum_u_dy) - average(sum_u) * own(sum_dy) - u_h * own(sum_dy_c) * inverse;
    operands.output(2)[channel] = canonical_float(inverse * own_unexplained);
  }
  plan.columns.repeat(tables[u_means], second_tables - u_means);
}

void run_second_gradient(const Plan& plan, const Operands& operands) {
  const Backward in(plan, operands, 3);
  fill_second_tables(plan, operands, in.tables, sum_second_terms(plan, operands, in));
  plan.columns.apply(
      std::array{operands.input(0), in.dy, in.x},
      [in, us = operands.input(0), of_dy = operands.output(0), of_x = operands.output(1)](const Strip& strip,
                                                                                          auto access) LOCKSTEP_LAMBDA {
        const Affine affine(in.tables, strip);
        const auto table = [&](SecondTable which) LOCKSTEP_LAMBDA { return in.tables.load(which, strip); };
        for (std::int64_t index = strip.begin; index < strip.end; index += strip.stride) {
          const Floats centered = access.load(in.x + index) - affine.mean;
          const Floats dy = affine.gated(access.load(in.dy + index), centered, in.after) - table(dy_means);
          const Floats u = access.load(us + index) - table(u_means);
          const Floats for_dy = mul_add(affine.scale, u, mul_add(table(x_from_dy), centered, table(ws)));
          const Floats for_x = mul_add(table(x_from_u), u, mul_add(table(x_from_dy), dy, table(x_from_c) * centered));
          access.store(canonical(affine.gated(for_dy, centered, in.after)), of_dy + index);
          access.store(canonical(for_x), of_x + index);
        }
      });
}

struct Pass {
  void (*run)(const Plan&, const Operands&);
  int sums;
  int tables;
  double flops_per_element;
};

Kernel prepare(const Pass& pass, const NormalizationShape& shape, const Gates& gates,
               std::vector<Overwrite> overwrites) {
  const Plan plan{shape, Columns(shape.rows, shape.channels, pass.sums, pass.tables),
                  Activation(gates.after, gates.clip), Activation(gates.before)};
  return {.run = [plan, run = pass.run](const Operands& operands) { run(plan, operands); },
          .scratch_bytes = plan.columns.scratch_bytes(),
          .overwrites = std::move(overwrites),
          .flops = pass.flops_per_element * static_cast<double>(shape.rows * shape.channels)};
}

}  // namespace

Kernel prepare_batch_norm(const NormalizationShape& shape, FusedRelu relu, std::optional<Bounds> clip) {
  return prepare({run_batch_norm, 2, first_free, 7}, shape, {.after = relu, .clip = clip}, {{0, 0}});
}

Kernel prepare_normalize(const NormalizationShape& shape, FusedRelu relu) {
  return prepare({run_normalize, 0, first_free, 3}, shape, {relu}, {{0, 0}});
}

Kernel prepare_gradient(const NormalizationShape& shape, const Gates& gates) {
  return prepare({run_gradient, 2, gradient_tables, 9}, shape, gates, {{0, 0}, {0, 1}});
}

Kernel prepare_second_gradient(const NormalizationShape& shape, FusedRelu after) {
  return prepare({run_second_gradient, second_sums, second_tables, 21}, shape, {after},
                 {{0, 0}, {1, 3}, {0, 3}, {1, 0}, {1, 4}, {0, 4}});
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(prepare_batch_norm);
HWY_EXPORT(prepare_normalize);
HWY_EXPORT(prepare_gradient);
HWY_EXPORT(prepare_second_gradient);

Kernel batch_norm(const NormalizationShape& shape, FusedRelu relu, std::optional<Bounds> clip) {
  return LOCKSTEP_BEST(prepare_batch_norm)(shape, relu, clip);
}

Kernel normalize(const NormalizationShape& shape, FusedRelu relu) {
  return LOCKSTEP_BEST(prepare_normalize)(shape, relu);
}

Kernel batch_norm_gradient(const NormalizationShape& shape, const Gates& gates) {
  return LOCKSTEP_BEST(prepare_gradient)(shape, gates);
}

Kernel batch_norm_second_gradient(const NormalizationShape& shape, FusedRelu after) {
  return LOCKSTEP_BEST(prepare_second_gradient)(shape, after);
}

}  // namespace lockstep::detail::kernels
#endif
