#include "faults/programs/script.hpp"
#include "lockstep/initializers.hpp"
#include "lockstep/layers.hpp"
#include "lockstep/ops.hpp"
#include "lockstep/optimizers.hpp"

namespace lockstep::faults {
namespace {

constexpr double norm_momentum = 0.9;
constexpr double norm_epsilon = 1e-3;

Tensor scale_and_shift(Module& layer, const Tensor& normalized) {
  const Variable gamma = layer.parameter("gamma", {normalized.dim(-1)}, initializers::ones());
  const Variable beta = layer.parameter("beta", {normalized.dim(-1)}, initializers::zeros());
  return normalized * gamma + beta;
}

struct WrittenBatchNorm : Layer<WrittenBatchNorm> {
  Tensor forward(const Tensor& x, Phase phase) {
    const Variable moving_mean = statistic("moving_mean", {x.dim(-1)}, initializers::zeros());
    const Variable moving_variance = statistic("moving_variance", {x.dim(-1)}, initializers::ones());
    if (phase == Phase::eval) return scale_and_shift(*this, (x - moving_mean) / sqrt(moving_variance + norm_epsilon));

    const Tensor rows = reshape(x, {-1, x.dim(-1)});
    const Tensor center = mean(rows, {0});
    const Tensor spread = mean(square(rows - center), {0});
    if (phase == Phase::train) {
      const auto count = static_cast<double>(rows.dim(0));
      moving_mean.assign(lerp(center, moving_mean, norm_momentum));
      moving_variance.assign(lerp(spread * (count / (count - 1)), moving_variance, norm_momentum));
    }
    return scale_and_shift(*this, (x - center) / sqrt(spread + norm_epsilon));
  }
};

struct WrittenLayerNorm : Layer<WrittenLayerNorm> {
  Tensor forward(const Tensor& x) {
    const Tensor centered = x - mean(x, {-1}, KeepAxes::yes);
    return scale_and_shift(*this, centered * pow(mean(centered * centered, {-1}, KeepAxes::yes) + norm_epsilon, -0.5));
  }
};

struct RmsNorm : Layer<RmsNorm>, detail::BuiltIn {
  explicit RmsNorm(double given) : epsilon(given) {}

  Tensor forward(const Tensor& x) {
    return x * rsqrt(mean(square(x), {-1}, KeepAxes::yes) + epsilon) *
           parameter("scale", {x.dim(-1)}, initializers::ones());
  }

  double epsilon;
};

struct WrittenDense : Layer<WrittenDense> {
  explicit WrittenDense(std::int64_t count) : units(count) {}

  Tensor forward(const Tensor& x) {
    const Variable kernel = parameter("kernel", {x.dim(-1), units}, initializers::glorot_uniform());
    const Variable bias = parameter("bias", {units}, initializers::zeros());
    return bias + sum(expand_dims(x, -1) * kernel, {-2});
  }

  std::int64_t units;
};

/// Adam as its paper writes it, with the built-in one's slots.
class WrittenAdam : public Optimizer {
 public:
  WrittenAdam(Module& module, const AdamOptions& options, Line line)
      : Optimizer("adam", module, options.learning_rate, {}, options.unreached, line), options_(options) {}

 private:
  void update(const Variable& parameter, const Tensor& gradient, const Tensor& rate) override {
    const Variable m = slot(parameter, "m", parameter.type());
    const Variable v = slot(parameter, "v", parameter.type());
    const Variable step = slot(parameter, "step", {DType::i64, {}});
    step.assign(step + 1);
    m.assign(options_.beta1 * m + (1 - options_.beta1) * gradient);
    v.assign(options_.beta2 * v + (1 - options_.beta2) * square(gradient));
    const auto corrected = [&](const Variable& moment, double beta) {
      return moment / cast(1 - pow(beta, cast(step, DType::f64)), parameter.dtype());
    };
    const Tensor first = corrected(m, options_.beta1);
    const Tensor second = corrected(v, options_.beta2);
    parameter.assign(parameter - rate * first / (sqrt(second) + options_.epsilon));
  }

  AdamOptions options_;
};

template <class Kind>
Part without_phase(Script& script, Kind& layer) {
  return {script, layer, Part::Memory::none, [&layer](const Located& x, Phase /*phase*/) { return layer(x); }};
}

template <class Kind>
Part with_phase(Script& script, Kind& layer, Part::Memory memory) {
  return {script, layer, memory, [&layer](const Located& x, Phase phase) { return layer(x, phase); }};
}

Change option(std::string_view name, std::optional<CauseKind> kind = std::nullopt) {
  return {name, kind, Timing::fixed};
}

}  // namespace

Part Script::dense(Module& parent, const char* name, std::int64_t units, detail::DefiningLine line) {
  if (edit(option("a dense layer as a sum of products"), line, path_of(parent, name)) != nullptr) {
    return without_phase(*this, parent.add<WrittenDense>({name, own(line)}, units));
  }
  DenseOptions options{.units = units};
  if (const Edit* found = edit(option("another initializer", CauseKind::initial_state), line, path_of(parent, name))) {
    if (found->one_of({true, true, false})) {
      options.kernel_initializer = initializers::uniform(-found->scaled(0.4), found->scaled(0.4));
    } else {
      options.bias_initializer = initializers::ones();
    }
  }
  return without_phase(*this, parent.add<Dense>(named(parent, name, line), options));
}

Part Script::conv(Module& parent, const char* name, std::int64_t filters, std::int64_t stride,
                  detail::DefiningLine line) {
  const std::string path = path_of(parent, name);
  Conv2DOptions options{.filters = filters, .kernel = 3, .stride = stride, .padding = Padding::same};
  // On an even size, `same` pads only at the end when the stride is 2.
  const Change amounts =
      stride == 1 ? option("padding by amounts") : option("padded on both sides", CauseKind::attribute);
  if (edit(amounts, line, path) != nullptr) options.padding = 1;
  if (stride == 1 && edit(option("dilated", CauseKind::attribute), line, path) != nullptr) options.dilation = 2;
  return without_phase(*this, parent.add<Conv2D>(named(parent, name, line), options));
}

Part Script::batch_norm(Module& parent, const char* name, detail::DefiningLine line) {
  const std::string path = path_of(parent, name);
  if (edit(option("batch norm written out"), line, path) != nullptr) {
    return with_phase(*this, parent.add<WrittenBatchNorm>({name, own(line)}), Part::Memory::statistics);
  }
  BatchNormOptions options{.momentum = norm_momentum, .epsilon = norm_epsilon};
  if (const Edit* found = edit(option("momentum", CauseKind::attribute), line, path)) {
    options.momentum = found->one_of({0.1, 0.99, 1 - found->scaled(1 - norm_momentum)});
  }
  if (const Edit* found = edit(option("epsilon", CauseKind::attribute), line, path)) {
    options.epsilon = found->one_of({1e-5, 1e-2, found->scaled(norm_epsilon)});
  }
  if (edit(option("stored variance", CauseKind::attribute), line, path) != nullptr) {
    options.stored_variance = StoredVariance::biased;
  }
  return with_phase(*this, parent.add<BatchNorm>(named(parent, name, line), options), Part::Memory::statistics);
}

Part Script::layer_norm(Module& parent, const char* name, detail::DefiningLine line) {
  const std::string path = path_of(parent, name);
  if (edit(option("layer norm written out"), line, path) != nullptr) {
    return without_phase(*this, parent.add<WrittenLayerNorm>({name, own(line)}));
  }
  const bool edited = edit(option("epsilon", CauseKind::attribute), line, path) != nullptr;
  return without_phase(*this,
                       parent.add<LayerNorm>(named(parent, name, line), {.epsilon = edited ? 1e-5 : norm_epsilon}));
}

Part Script::rms_norm(Module& parent, const char* name, detail::DefiningLine line) {
  const bool edited = edit(option("epsilon", CauseKind::attribute), line, path_of(parent, name)) != nullptr;
  return without_phase(*this, parent.add<RmsNorm>(named(parent, name, line), edited ? 1e-6 : norm_epsilon));
}

Part Script::dropout(Module& parent, const char* name, double rate, detail::DefiningLine line) {
  if (const Edit* found = edit(option("dropout rate", CauseKind::constant), line, path_of(parent, name))) {
    rate = found->one_of({1 - rate, found->scaled(rate)});
  }
  return with_phase(*this, parent.add<Dropout>(named(parent, name, line), {.rate = rate}), Part::Memory::draws);
}

Update Script::adam(const Part& network, double rate, double beta1, detail::DefiningLine line) {
  const std::string path = path_of(network.layer(), "optimizer");
  AdamOptions options{.learning_rate = rate, .beta1 = beta1, .unreached = Unreached::skip};
  if (const Edit* found = edit(option("learning rate", CauseKind::constant), line, path)) {
    options.learning_rate = found->scaled(rate);
  }
  if (const Edit* found = edit(option("Adam's setting", CauseKind::attribute), line, path)) {
    const int setting = found->one_of({0, 1, 2, 3});
    if (setting == 0) options.beta1 = 1 - (1 - beta1) * (1 - std::abs(found->size));
    if (setting == 1) options.beta2 = 0.99;
    if (setting == 2) options.epsilon = 1e-4;
    if (setting == 3) options.epsilon_place = AdamEpsilon::before_correction;
  }
  if (edit(option("Adam written out"), line, path) != nullptr) {
    return updating(std::make_shared<WrittenAdam>(network.layer(), options, own(line)), path, rate, line);
  }
  return updating(std::make_shared<Adam>(network.layer(), options, own(line)), path, rate, line);
}

Update Script::sgd(const Part& network, double rate, detail::DefiningLine line) {
  const std::string path = path_of(network.layer(), "optimizer");
  SGDOptions options{.learning_rate = rate, .momentum = 0.8, .unreached = Unreached::skip};
  if (const Edit* found = edit(option("SGD's momentum", CauseKind::constant), line, path)) {
    options.momentum = 1 - found->scaled(1 - options.momentum);
  }
  options.nesterov = edit(option("Nesterov's momentum", CauseKind::structure), line, path) != nullptr;
  return updating(std::make_shared<SGD>(network.layer(), options, own(line)), path, rate, line);
}

Update Script::updating(const std::shared_ptr<Optimizer>& optimizer, const std::string& path, double rate, Line line) {
  return [=, this](const Tensor& loss) {
    const detail::CalledFrom from({own(line), ""});
    if (const Edit* found = edit({"learning rate set anew", CauseKind::constant}, line, path)) {
      optimizer->set_learning_rate(found->scaled(rate));
    }
    if (const Edit* found = edit({"a captured learning rate", CauseKind::stale_trace, Timing::captured}, line, path)) {
      optimizer->set_learning_rate(found->scaled(rate));
    }
    Gradients gradients = optimizer->gradients(loss);
    if (edit({"gradients clipped", CauseKind::structure}, line, path) != nullptr) {
      for (Gradient& gradient : gradients) gradient.value = clip(gradient.value, -0.1, 0.1);
    }
    optimizer->apply(gradients);
  };
}

}  // namespace lockstep::faults
