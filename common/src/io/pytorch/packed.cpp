#include "io/pytorch/packed.hpp"

#include <array>
#include <set>
#include <string_view>

#include "io/pytorch/layouts.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/shaping.hpp"

namespace lockstep::io {
namespace {

using detail::text;

class Unpacker {
 public:
  explicit Unpacker(const Named& stored) : stored_(stored) {}

  /// `module` ends with a dot unless it is empty. `layer` is such as "_l1_reverse", or empty for a cell.
  void unpack_recurrent(const std::string& module, std::string_view layer) {
    const auto key = [&](std::string_view name) { return text(module, name, layer); };
    const Shape shape = stored_.at(key("weight_hh")).shape();
    if (shape.rank() != 2 || shape[1] == 0 || !has(key("weight_ih"), 2, shape[0])) return;
    const bool gru = shape[0] == 3 * shape[1];
    if (!gru && shape[0] != 4 * shape[1]) return;
    const auto gates = [&](std::string_view name) { return gru ? swap_gru_gates(take(key(name))) : take(key(name)); };

    const std::string cell = layer.empty()    ? module
                             : layer == "_l0" ? module + "cell."
                                              : text(module, layer.substr(1), ".cell.");
    unpacked_.push_back({cell + "kernel", gates("weight_ih"), key("weight_ih")});
    unpacked_.push_back({cell + "recurrent_kernel", gates("weight_hh"), key("weight_hh")});
    if (!has(key("bias_ih"), 1, shape[0]) || !has(key("bias_hh"), 1, shape[0])) return;
    // In f64, so that their sum is rounded once, to the model's dtype.
    const Tensors biases{cast(gates("bias_ih"), DType::f64), cast(gates("bias_hh"), DType::f64)};
    unpacked_.push_back({cell + "bias", stack(biases, 0), key("bias_ih"), !gru});
  }

  /// As a parametrization, or in the older form with hooks.
  void unpack_spectral_norm(const std::string& module, bool parametrized) {
    const std::string vectors = module + (parametrized ? "parametrizations.weight.0._" : "weight_");
    if (!stored_.contains(vectors + "u") || !stored_.contains(vectors + "v")) return;
    rename(module + (parametrized ? "parametrizations.weight.original" : "weight_orig"), module + "layer.weight");
    rename(module + "bias", module + "layer.bias");
    rename(vectors + "u", module + "u");
    rename(vectors + "v", module + "v");
  }

  void unpack_attention(const std::string& module) {
    constexpr std::array<std::string_view, 3> projections{"query", "key", "value"};
    for (const std::string_view kind : {"weight", "bias"}) {
      const std::string packed = text(module, "in_proj_", kind);
      const bool splits =
          stored_.contains(packed) && stored_.at(packed).rank() > 0 && stored_.at(packed).dim(0) % 3 == 0;
      const Tensors parts = splits ? split(take(packed), 3, 0) : Tensors();
      for (std::size_t index = 0; index < projections.size(); ++index) {
        const std::string name = text(module, projections[index], '.', kind);
        if (splits) unpacked_.push_back({name, parts[index], packed});
        rename(text(module, projections[index].front(), "_proj_", kind), name);
      }
      rename(text(module, "out_proj.", kind), text(module, "output.", kind));
    }
  }

  std::vector<Unpacked> finish() {
    for (const auto& [key, tensor] : stored_) {
      if (!taken_.contains(key)) unpacked_.push_back({key, tensor, key});
    }
    return std::move(unpacked_);
  }

 private:
  bool has(const std::string& key, int rank, std::int64_t rows) const {
    return stored_.contains(key) && stored_.at(key).rank() == rank && stored_.at(key).dim(0) == rows;
  }

  Tensor take(const std::string& key) {
    taken_.insert(key);
    return stored_.at(key);
  }

  void rename(const std::string& from, const std::string& to) {
    if (stored_.contains(from)) unpacked_.push_back({to, take(from), from});
  }

  const Named& stored_;
  std::vector<Unpacked> unpacked_;
  std::set<std::string> taken_;
};

}  // namespace

std::vector<Unpacked> unpack_modules(const Named& stored, const std::function<bool(const std::string& key)>& takes) {
  constexpr std::string_view recurrent = "weight_hh";
  constexpr std::string_view parametrized = "parametrizations.weight.original";
  Unpacker unpacker(stored);
  for (const auto& [key, tensor] : stored) {
    if (takes(key)) continue;
    const std::string module = key.substr(0, key.rfind('.') + 1);
    const std::string_view name = std::string_view(key).substr(module.size());
    if (name == recurrent || name.starts_with(text(recurrent, "_l")))
      unpacker.unpack_recurrent(module, name.substr(recurrent.size()));
    if (name == "in_proj_weight" || name == "q_proj_weight") unpacker.unpack_attention(module);
    if (name == "weight_orig") unpacker.unpack_spectral_norm(module, false);
    if (key.ends_with(parametrized))
      unpacker.unpack_spectral_norm(key.substr(0, key.size() - parametrized.size()), true);
  }
  return unpacker.finish();
}

}  // namespace lockstep::io
