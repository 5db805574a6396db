#include "kernels/resampling.hpp"

#include <algorithm>
#include <utility>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resampling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

struct Term {
  std::int64_t offset;
  float weight;
};

/// Position p adds up the terms [starts[p], starts[p + 1]).
struct Axis {
  Axis(const Taps& taps, std::int64_t stride) {
    starts.reserve(taps.size() + 1);
    for (const std::vector<Tap>& position : taps) {
      starts.push_back(std::ssize(terms));
      for (const Tap& tap : position) terms.push_back({tap.source * stride, static_cast<float>(tap.weight)});
    }
    starts.push_back(std::ssize(terms));
  }

  std::int64_t size() const { return std::ssize(starts) - 1; }

  std::vector<Term> terms;
  std::vector<std::int64_t> starts;
};

struct Plan {
  Axis rows;
  Axis columns;
  std::int64_t channels;
  std::int64_t input_row;
  std::int64_t input_image;
};

/// The weighted sum of runs of `length` floats.
HWY_INLINE void mix(const Term* terms, std::int64_t count, const float* from, std::int64_t length, float* to) {
  if (count == 1) {
    return for_each_vector(
        length, [only = from + terms[0].offset, weight = splat(terms[0].weight), to](std::int64_t index, auto access)
                    LOCKSTEP_LAMBDA { access.store(canonical(weight * access.load(only + index)), to + index); });
  }
  if (count == 2) {
    const float* first = from + terms[0].offset;
    const float* second = from + terms[1].offset;
    const Floats first_weight = splat(terms[0].weight);
    const Floats second_weight = splat(terms[1].weight);
    return for_each_vector(length, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
      access.store(
          canonical(mul_add(second_weight, access.load(second + index), first_weight * access.load(first + index))),
          to + index);
    });
  }
  for_each_vector(length, [=](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
    Floats sum = splat(0);
    for (const Term* term = terms; term < terms + count; ++term) {
      sum = mul_add(splat(term->weight), access.load(from + term->offset + index), sum);
    }
    access.store(canonical(sum), to + index);
  });
}

/// For pixels that fit one vector of `Tag`. Each store spills into the next pixel, which is written afterwards, so this
/// stops short of the row's end. Returns the number of pixels done, with the bits of `mix`.
template <class Tag>
HWY_INLINE std::int64_t mix_narrow_pixels(Tag tag, const Plan& plan, const float* from, float* to) {
  const std::int64_t channels = plan.channels;
  const std::int64_t last_start = plan.columns.size() * channels - static_cast<std::int64_t>(hn::Lanes(tag));
  const std::int64_t* starts = plan.columns.starts.data();
  const Term* terms = plan.columns.terms.data();
  std::int64_t pixel = 0;
  for (; pixel * channels <= last_start; ++pixel) {
    const Term* term = terms + starts[pixel];
    const Term* end = terms + starts[pixel + 1];
    auto sum = hn::Zero(tag);
    if (end - term == 1) {
      sum = hn::Set(tag, term->weight) * hn::LoadU(tag, from + term->offset);
    } else if (end - term == 2) {
      sum = mul_add(hn::Set(tag, term[1].weight), hn::LoadU(tag, from + term[1].offset),
                    hn::Set(tag, term[0].weight) * hn::LoadU(tag, from + term[0].offset));
    } else {
      for (; term < end; ++term) sum = mul_add(hn::Set(tag, term->weight), hn::LoadU(tag, from + term->offset), sum);
    }
    hn::StoreU(canonical(sum), tag, to + pixel * channels);
  }
  return pixel;
}

void mix_columns(const Plan& plan, const float* from, float* to) {
  const std::int64_t channels = plan.channels;
  const std::int64_t* starts = plan.columns.starts.data();
  const Term* terms = plan.columns.terms.data();
  std::int64_t pixel = 0;
  if (channels <= lanes) {
    pixel = channels <= 4 ? mix_narrow_pixels(hn::CappedTag<float, 4>(), plan, from, to)
                          : mix_narrow_pixels(float_tag, plan, from, to);
  }
  for (const std::int64_t pixels = plan.columns.size(); pixel < pixels; ++pixel) {
    mix(terms + starts[pixel], starts[pixel + 1] - starts[pixel], from, channels, to + pixel * channels);
  }
}

/// Each output row mixes input rows into `mixed`, which stays in cache, and then mixes the columns of that.
void resample_rows(const Plan& plan, const Operands& operands, std::int64_t begin, std::int64_t end, float* mixed) {
  std::fill_n(mixed + plan.input_row, line_floats, 0.0F);
  for (std::int64_t index = begin; index < end; ++index) {
    const std::int64_t* starts = plan.rows.starts.data() + index % plan.rows.size();
    const float* image = operands.input(0) + index / plan.rows.size() * plan.input_image;
    mix(plan.rows.terms.data() + starts[0], starts[1] - starts[0], image, plan.input_row, mixed);
    mix_columns(plan, mixed, operands.output(0) + index * plan.columns.size() * plan.channels);
  }
}

}  // namespace

Kernel prepare_resample(const Resampling& resampling) {
  const std::int64_t input_row = resampling.input.width * resampling.channels;
  Plan plan{Axis(resampling.rows, input_row), Axis(resampling.columns, resampling.channels), resampling.channels,
            input_row, resampling.input.height * input_row};
  const std::int64_t rows = resampling.batch * plan.rows.size();
  const std::int64_t vertical = resampling.batch * std::ssize(plan.rows.terms) * input_row;
  const std::int64_t horizontal = rows * std::ssize(plan.columns.terms);
  const int workers = workers_for(vertical + horizontal * whole_lines(plan.channels), streaming_grain);
  const std::int64_t worker_floats = whole_lines(input_row) + line_floats;
  Kernel kernel{
      .scratch_bytes = workers * worker_floats * sizeof(float),
      .flops = 2 * static_cast<double>(vertical + horizontal * plan.channels),
      .table_bytes = (plan.rows.terms.size() + plan.columns.terms.size()) * (sizeof(Term) + sizeof(std::int64_t))};
  kernel.run = [=, plan = std::move(plan)](const Operands& operands) {
    parallel_ranges(workers, rows, [&](std::int64_t begin, std::int64_t end, int worker) {
      resample_rows(plan, operands, begin, end, reinterpret_cast<float*>(operands.scratch) + worker * worker_floats);
    });
  };
  return kernel;
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(prepare_resample);

Kernel resample(const Resampling& resampling) { return LOCKSTEP_BEST(prepare_resample)(resampling); }

}  // namespace lockstep::detail::kernels
#endif
