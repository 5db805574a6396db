#include "io/pytorch/save.hpp"

#include <algorithm>

#include "io/formats/bytes.hpp"
#include "io/pytorch/layouts.hpp"
#include "io/pytorch/names.hpp"
#include "lockstep/io/safetensors.hpp"
#include "lockstep/layers.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {
namespace io {
namespace {

/// Where one weight goes.
struct Destination {
  /// Two for a cell's biases.
  std::vector<std::string> keys;
  PyTorchName line;
  /// The line names the very tensor, so it is not converted.
  bool as_it_is = false;
  /// Which third of attention's packed projections it is.
  std::optional<std::size_t> third;
};

/// Takes the last part off, and returns it. The rest keeps its last dot.
std::string pop_part(std::string& key) {
  if (key.ends_with('.')) key.pop_back();
  const std::size_t start = key.rfind('.') + 1;
  std::string part = key.substr(start);
  key.resize(start);
  return part;
}

std::size_t parts_after(const Renamed& renamed, std::string_view path) {
  return std::ranges::count(path.substr(renamed.covered), '/') + (renamed.covered == 0 ? 1 : 0);
}

bool is_cell(const Module& module) {
  return dynamic_cast<const LSTMCell*>(&module) != nullptr || dynamic_cast<const GRUCell*>(&module) != nullptr;
}

/// `module` is what comes before the cell's own variables: "lstm.cell." of a `Recurrent`, "lstm.l1.cell." of a further
/// layer, and anything else of a bare cell.
std::vector<std::string> cell_keys(std::string module, std::string_view variable, bool unrolled) {
  std::string layer;
  if (unrolled) {
    pop_part(module);
    std::string outer = module;
    const std::string last = pop_part(outer);
    const std::string_view after =
        std::string_view(last).substr(std::min(last.find_first_not_of("0123456789", 1), last.size()));
    const bool numbered =
        last.starts_with('l') && after.size() + 1 < last.size() && (after.empty() || after == "_reverse");
    layer = numbered ? "_" + last : "_l0";
    if (numbered) module = outer;
  }
  if (variable == "bias") return {text(module, "bias_ih", layer), text(module, "bias_hh", layer)};
  return {text(module, variable == "kernel" ? "weight_ih" : "weight_hh", layer)};
}

/// PyTorch's own attention packs three projections beside `out_proj`, so one line of the map covers all four.
bool is_packed(const MultiHeadAttention& layer, std::string_view path, const Renamed& renamed,
               const std::vector<PyTorchName>& names) {
  if (layer.were_apart) return false;
  const std::string_view attention = path.substr(0, path.rfind('/', path.rfind('/') - 1) + 1);
  return std::ranges::all_of(std::array{"query", "key", "value", "output"}, [&](const char* projection) {
    const Renamed other = keys_for(text(attention, projection, "/kernel"), names).front();
    return other.line.skip || other.covered == renamed.covered;
  });
}

Destination destination_of(const Wanted& weight, std::string_view path, const Renamed& renamed,
                           const std::vector<PyTorchName>& names) {
  Destination destination{{renamed.name}, renamed.line, renamed.whole};
  if (renamed.whole) return destination;
  std::string module = renamed.name;
  std::string name = pop_part(module);
  const Module* const parent = weight.owner->parent();
  // Unless the line names the owner itself, the owner's name is still the last part of `module`.
  const bool inside_parent = parent != nullptr && parts_after(renamed, path) > 1;
  if (is_cell(*weight.owner)) {
    destination.keys = cell_keys(
        module, name, inside_parent && weight.owner->path().ends_with("/cell") && parent->children().size() == 1);
    return destination;
  }
  if (is_spectral_norm(*weight.owner)) {
    destination.keys = {text(module, "parametrizations.weight.0._", name)};
    return destination;
  }
  if (const auto* synonym = std::ranges::find(synonyms, name, &Synonym::ours);
      synonym != synonyms.end() && !weight.owner->expected_weights().empty()) {
    name = synonym->theirs;
  }
  if (inside_parent && is_spectral_norm(*parent)) {
    pop_part(module);
    if (name == "weight") name = "parametrizations.weight.original";
  } else if (const auto* attention = dynamic_cast<const MultiHeadAttention*>(parent);
             inside_parent && attention != nullptr && is_packed(*attention, path, renamed, names)) {
    constexpr std::array<std::string_view, 3> projections{"query", "key", "value"};
    const auto* projection = std::ranges::find(projections, pop_part(module));
    if (projection != projections.end()) destination.third = projection - projections.begin();
    name = text(destination.third ? "in_proj_" : "out_proj.", name);
  }
  destination.keys = {module + name};
  return destination;
}

class StateDict {
 public:
  void add(const Wanted& weight, const Tensor& value, const Destination& destination) {
    const auto& [keys, line, as_it_is, third] = destination;
    if (as_it_is) return set(keys[0], value);
    const bool gru = dynamic_cast<const GRUCell*>(weight.owner) != nullptr;
    Tensors parts{to_their_layout(value, weight, line)};
    // Minus zero is what adds to any bias without changing a bit.
    if (keys.size() == 2)
      parts = value.rank() == 2 ? unstack(value, 0) : Tensors{value, full(value.shape(), -0.0, value.dtype())};
    for (std::size_t index = 0; index < keys.size(); ++index) {
      if (third) {
        projections_[keys[index]][*third] = parts[index];
      } else {
        set(keys[index], gru ? swap_gru_gates(parts[index]) : parts[index]);
      }
    }
  }

  Named finish() {
    for (const auto& [key, thirds] : projections_) {
      if (!std::ranges::all_of(thirds, &Tensor::defined)) refuse(printable(key), " needs all three projections");
      if (thirds[0].rank() == 1 || (thirds[0].shape() == thirds[1].shape() && thirds[0].shape() == thirds[2].shape())) {
        set(key, concat({thirds.begin(), thirds.end()}, 0));
        continue;
      }
      std::string module = key;
      pop_part(module);
      for (std::size_t index = 0; index < thirds.size(); ++index)
        set(text(module, "qkv"[index], "_proj_weight"), thirds[index]);
    }
    return std::move(tensors_);
  }

 private:
  void set(const std::string& key, const Tensor& value) {
    const Tensor* known = tensors_.find(key);
    if (known != nullptr && !same_bits(*known, value))
      refuse("the name map gives two different weights the name ", printable(key));
    tensors_.set(key, value);
  }

  Named tensors_;
  std::map<std::string, std::array<Tensor, 3>> projections_;
};

}  // namespace

std::string_view path_below(const Module& module, std::string_view path) {
  return path.substr(module.path().empty() ? 0 : module.path().size() + 1);
}

std::string key_in_state_dict(const Wanted& weight, const Module& module, const std::vector<PyTorchName>& names) {
  const std::string_view path = path_below(module, weight.path);
  return destination_of(weight, path, keys_for(path, names).front(), names).keys.front();
}

}  // namespace io

void save_pytorch(const std::filesystem::path& path, const Module& module, const std::vector<PyTorchName>& names) {
  const Named tensors = io::about(path.native(), [&] {
    io::check_name_map(names);
    io::StateDict state;
    const Variables variables = module.variables();
    const std::vector<io::Wanted> all = io::wanted_variables(variables);
    for (std::size_t index = 0; index < all.size(); ++index) {
      const io::Wanted& weight = all[index];
      if (weight.role != Role::parameter && weight.role != Role::statistic) continue;
      const std::string_view own = io::path_below(module, weight.path);
      for (const io::Renamed& renamed : io::keys_for(own, names)) {
        // What loading skips is the model's own, such as a new head, and is saved under its own name.
        const io::Renamed used = renamed.line.skip ? io::keys_for(own, {}).front() : renamed;
        state.add(weight, variables[index].value(),
                  io::destination_of(weight, own, used, renamed.line.skip ? std::vector<PyTorchName>() : names));
      }
    }
    Named found = state.finish();
    if (found.empty()) io::refuse("there are no weights to save yet; a layer makes them at its first call");
    return found;
  });
  // Hugging Face's libraries ask for this note.
  write_safetensors(path, tensors, {{"format", "pt"}});
}

}  // namespace lockstep
