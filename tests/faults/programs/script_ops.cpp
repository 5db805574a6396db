#include <cmath>
#include <numbers>

#include "faults/programs/script.hpp"
#include "lockstep/losses.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::faults {
namespace {

constexpr double usual_slope = 0.2;

Tensor built_in(const Tensor& x, Activation activation, double slope) {
  switch (activation) {
    case Activation::relu: return relu(x);
    case Activation::leaky_relu: return leaky_relu(x, slope);
    case Activation::tanh: return tanh(x);
    case Activation::sigmoid: return sigmoid(x);
    case Activation::gelu: return gelu(x);
  }
  return {};
}

Tensor written_out(const Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::relu: return where(x > 0, x, 0);
    case Activation::leaky_relu: return usual_slope * x + (1 - usual_slope) * relu(x);
    case Activation::tanh: return 2 * sigmoid(2 * x) - 1;
    case Activation::sigmoid: return 1 / (1 + exp(-x));
    case Activation::gelu: return 0.5 * x * (1 + erf(x / std::numbers::sqrt2));
  }
  return {};
}

/// What one might write by mistake.
Tensor look_alike(const Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::relu: return leaky_relu(x, 0.01);
    case Activation::leaky_relu: return relu(x);
    case Activation::tanh: return sigmoid(x);
    case Activation::sigmoid: return clip(x / 6 + 0.5, 0, 1);
    case Activation::gelu: return x * sigmoid(1.702 * x);
  }
  return {};
}

}  // namespace

Tensor Script::activate(const Tensor& x, Activation activation, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"an activation written out"}, line) != nullptr) return written_out(x, activation);
  if (edit({"a similar activation", CauseKind::structure}, line) != nullptr) return look_alike(x, activation);
  if (edit({"no activation", CauseKind::structure}, line) != nullptr) return x;
  const Edit* slope = activation == Activation::leaky_relu ? edit({"slope", CauseKind::attribute}, line) : nullptr;
  return built_in(x, activation, slope != nullptr ? slope->scaled(usual_slope) : usual_slope);
}

Tensor Script::pool(const Tensor& x, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"the maximum for the mean", CauseKind::structure}, line) != nullptr) return max_pool(x);
  if (edit({"pooling window", CauseKind::attribute}, line) != nullptr) {
    return average_pool(x, {.window = 3, .stride = 2, .padding = Padding::same});
  }
  if (edit({"pooling by strided slices"}, line) == nullptr) return average_pool(x);
  Tensor corners = slice(x, {{}, {.step = 2}, {.step = 2}});
  for (const int corner : {1, 2, 3}) {
    corners += slice(x, {{}, {.start = corner / 2, .step = 2}, {.start = corner % 2, .step = 2}});
  }
  return corners / 4;
}

Tensor Script::enlarge(const Tensor& x, Size2 size, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (const Edit* found = edit({"resize convention", CauseKind::attribute}, line)) {
    return resize(
        x, size,
        found->one_of<ResizeOptions>(
            {{.grid = Grid::asymmetric}, {.grid = Grid::align_corners}, {.interpolation = Interpolation::nearest}}));
  }
  if (edit({"resized one axis at a time"}, line) != nullptr) return resize(resize(x, {x.dim(1), size.width}), size);
  return resize(x, size);
}

Tensor Script::softmax(const Tensor& x, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"softmax written out"}, line) != nullptr) {
    const Tensor powers = exp(x - stop_gradient(max(x, {-1}, KeepAxes::yes)));
    return powers / sum(powers, {-1}, KeepAxes::yes);
  }
  return lockstep::softmax(x, edit({"softmax axis", CauseKind::attribute}, line) != nullptr ? -2 : -1);
}

Tensor Script::share_heads(const Tensor& x, std::int64_t copies, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"tile for repeat", CauseKind::structure}, line) != nullptr) return tile(x, {1, copies, 1, 1});
  if (edit({"heads shared by stacking"}, line) == nullptr) return repeat(x, copies, 1);
  return reshape(stack(Tensors(copies, x), 2), {x.dim(0), -1, x.dim(2), x.dim(3)});
}

Tensor Script::rotate(const Tensor& x, Line line) {
  const detail::CalledFrom from({own(line), ""});
  const Edit* other_base = edit({"rotary base", CauseKind::constant}, line);
  const Tensor rates = pow(other_base != nullptr ? other_base->scaled(10) : 10, arange(x.dim(3) / 2, x.dtype()) * -0.5);
  const Tensor angles = expand_dims(arange(x.dim(2), x.dtype()), 1) * rates;
  const bool interleaved = edit({"interleaved pairs", CauseKind::structure}, line) != nullptr;
  const Tensors halves = interleaved ? unstack(reshape(x, {x.dim(0), x.dim(1), x.dim(2), -1, 2}), 4) : split(x, 2, 3);
  const Tensor first = halves[0] * cos(angles) - halves[1] * sin(angles);
  return concat({first, halves[1] * cos(angles) + halves[0] * sin(angles)}, 3);
}

Tensor Script::mask_future(const Tensor& scores, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"no mask", CauseKind::structure}, line) != nullptr) return scores;
  const Tensor times = arange(scores.dim(3));
  const Tensor seen = times <= expand_dims(times, 1) +
                                   (edit({"a mask that is off by one", CauseKind::constant}, line) != nullptr ? 1 : 0);
  if (edit({"a mask that is added"}, line) != nullptr) return scores + where(seen, zeros_like(scores), -HUGE_VAL);
  return where(seen, scores, -HUGE_VAL);
}

Tensor Script::join(const Tensor& first, const Tensor& second, Line line) {
  const detail::CalledFrom from({own(line), ""});
  return edit({"joined in the other order", CauseKind::structure}, line) != nullptr ? concat({second, first}, -1)
                                                                                    : concat({first, second}, -1);
}

Tensor Script::normal(Random& source, const Shape& shape, Line line) {
  const detail::CalledFrom from({own(line), ""});
  const auto edited = [&](const Change& change) { return edit(change, line, source.path()) != nullptr; };
  if (edited({"noise drawn on the host", CauseKind::stale_trace, Timing::captured})) {
    std::vector<float> values(static_cast<std::size_t>(shape.count()));
    for (float& value : values) value = static_cast<float>(host_random_() % 4096) / 1024 - 2;
    return from_values(std::span<const float>(values), shape);
  }
  if (edited({"uniform for normal", CauseKind::random})) return source.uniform(shape);
  if (edited({"one more draw", CauseKind::random})) source.normal(shape);
  if (edited({"one draw for the whole batch", CauseKind::random})) {
    Shape one = shape;
    one[0] = 1;
    return broadcast_to(source.normal(one), shape);
  }
  return source.normal(shape);
}

Tensor Script::weighted(double weight, const Tensor& x, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"divided by the inverse"}, line) != nullptr) return x / (1 / weight);
  if (const Edit* found = edit({"weight", CauseKind::constant}, line)) {
    weight = found->one_of({found->scaled(weight), found->scaled(weight), 1.0});
  }
  if (const Edit* found = edit({"a captured weight", CauseKind::stale_trace, Timing::captured}, line)) {
    weight = found->scaled(weight);
  }
  return weight * x;
}

Tensor Script::total(const Tensors& terms, Line line) {
  const detail::CalledFrom from({own(line), ""});
  Tensors order = terms;
  if (edit({"a term left out", CauseKind::structure}, line) != nullptr) order.pop_back();
  if (edit({"a term's gradient stopped", CauseKind::structure}, line) != nullptr) order[0] = stop_gradient(order[0]);
  if (const Edit* found = edit({"a sum in another order"}, line)) {
    if (found->one_of({true, false})) return sum(stack(order, 0), {0});
    order.assign(terms.rbegin(), terms.rend());
  }
  Tensor result = order[0];
  for (std::size_t index = 1; index < order.size(); ++index) result += order[index];
  return result;
}

Tensor Script::average(const Tensor& x, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"the sum for the mean", CauseKind::structure}, line) != nullptr) return sum(x);
  const Edit* form = edit({"a mean in another order"}, line);
  if (form == nullptr) return mean(x);
  return form->one_of({true, false}) ? sum(x / x.count()) : mean(mean(slice(x, {{.step = -1}}), {0}));
}

Tensor Script::distance(const Tensor& x, const Operand& target, Line line) {
  const detail::CalledFrom from({own(line), ""});
  const Tensor error = x - target;
  if (edit({"absolute for squared", CauseKind::structure}, line) != nullptr) return abs(error);
  return edit({"a square as a product"}, line) != nullptr ? error * error : square(error);
}

Tensor Script::binary_loss(const Tensor& logits, double target, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"cross entropy by softplus"}, line) != nullptr) {
    return mean(target * softplus(-logits) + (1 - target) * softplus(logits));
  }
  if (const Edit* found = edit({"smoothed label", CauseKind::constant}, line)) {
    target = std::lerp(target, 0.5, std::abs(found->size));
  }
  return binary_cross_entropy(logits, target);
}

Tensor Script::class_loss(const Tensor& logits, const Tensor& labels, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"cross entropy written out"}, line) != nullptr) {
    return -mean(sum(one_hot(labels, logits.dim(-1)) * log(lockstep::softmax(logits)), {-1}));
  }
  if (edit({"softmax applied twice", CauseKind::structure}, line) != nullptr) {
    return sparse_cross_entropy(lockstep::softmax(logits), labels);
  }
  const bool summed = edit({"the sum for the mean", CauseKind::structure}, line) != nullptr;
  return sparse_cross_entropy(logits, labels, summed ? Reduction::sum : Reduction::mean);
}

Tensor Script::regularized(const Tensor& loss, const Tensor& activity, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"a value that nothing uses"}, line) != nullptr) mean(abs(activity));
  const Edit* found = edit({"a term that a captured flag turns on", CauseKind::stale_trace, Timing::captured}, line);
  if (found == nullptr) found = edit({"one more term", CauseKind::structure}, line);
  return found == nullptr ? loss : loss + std::abs(found->size) * mean(square(activity));
}

void Script::track(const Variable& running, const Tensor& value, Line line) {
  const detail::CalledFrom from({own(line), ""});
  const auto edited = [&](const Change& change) { return edit(change, line, running.path()); };
  if (edited({"a running mean not stored", CauseKind::state_write}) != nullptr) return;
  if (edited({"a running mean by lerp"}) != nullptr) return running.assign(lerp(running, value, 0.25));
  const Edit* rate = edited({"a running mean's rate", CauseKind::constant});
  const double share = rate != nullptr ? rate->scaled(0.25) : 0.25;
  const Tensor kept = (1 - share) * running;
  running.assign(kept + share * value);
}

}  // namespace lockstep::faults
