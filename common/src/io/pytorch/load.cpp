#include <algorithm>

#include "io/formats/bytes.hpp"
#include "io/pytorch/files.hpp"
#include "io/pytorch/layouts.hpp"
#include "io/pytorch/names.hpp"
#include "io/pytorch/packed.hpp"
#include "io/pytorch/save.hpp"
#include "lockstep/layers/attention.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {
namespace io {
namespace {

class WeightLoader {
 public:
  WeightLoader(Module& module, const std::vector<PyTorchName>& names)
      : module_(module), names_(names), weights_(wanted_weights(module)), matcher_(unskipped()) {
    for (const Wanted& weight : weights_) by_path_[std::string(path_below(module, weight.path))] = &weight;
  }

  void load(const TensorFile& file) {
    const auto takes = [&](const std::string& key) { return find(paths_for(key, names_).front().name) != nullptr; };
    for (const Unpacked& tensor : unpack_modules(file.tensors, takes)) offer(tensor);
    // Of tensors that share memory, safetensors stores one and lists the other names in the metadata.
    for (const auto& [key, original] : file.metadata) {
      if (file.tensors.contains(original) && !file.tensors.contains(key) && takes(key))
        offer({key, file.tensors.at(original), key});
    }
    matcher_.check(
        [&](const Wanted& weight) { return text(key_in_state_dict(weight, module_, names_), " for ", weight.name()); },
        "to leave one out, add {.from = \"NAME\", .skip = true} to the name map");
    matcher_.assign(module_.model());
    for (const auto& [attention, apart] : attentions_) attention->were_apart = apart;
  }

 private:
  bool is_skipped(const Wanted& weight) const {
    return keys_for(path_below(module_, weight.path), names_).front().line.skip;
  }

  std::vector<Wanted> unskipped() const {
    std::vector<Wanted> kept = weights_;
    std::erase_if(kept, [&](const Wanted& weight) { return is_skipped(weight); });
    return kept;
  }

  /// The last part of `path` may still be PyTorch's.
  const Wanted* find(const std::string& path) const {
    if (const auto found = by_path_.find(path); found != by_path_.end()) return found->second;
    const std::size_t last_part = path.rfind('/') + 1;
    for (const auto& [theirs, ours] : synonyms) {
      const auto found = by_path_.find(text(path.substr(0, last_part), ours));
      if (path.substr(last_part) == theirs && found != by_path_.end()) return found->second;
    }
    return nullptr;
  }

  void offer(const Unpacked& tensor) {
    if (text('.', tensor.key).ends_with(".num_batches_tracked")) return;
    for (const Renamed& renamed : paths_for(tensor.key, names_)) {
      const Wanted* weight = find(renamed.name);
      if (renamed.line.skip || (weight != nullptr && is_skipped(*weight))) continue;
      if (weight == nullptr) {
        matcher_.add_extra(tensor.origin);
        continue;
      }
      try {
        Tensor value = tensor.summable && weight->type.shape.rank() == 1
                           ? select(tensor.value, 0, 0) + select(tensor.value, 0, 1)
                           : tensor.value;
        if (!renamed.whole) value = to_our_layout(value, *weight, renamed.line);
        matcher_.offer(weight->name(), value, text(tensor.origin, " as ", weight->name()));
        if (const auto* attention = dynamic_cast<const detail::StoredProjections*>(weight->owner->parent()))
          attentions_[attention] = tensor.key == tensor.origin;
      } catch (const Error& error) {
        matcher_.add_misshapen(weight->name(), text(printable(tensor.origin), ' ', error.what()));
      }
    }
  }

  Module& module_;
  const std::vector<PyTorchName>& names_;
  std::vector<Wanted> weights_;
  StateMatcher matcher_;
  std::map<std::string, const Wanted*> by_path_;
  std::map<const detail::StoredProjections*, bool> attentions_;
};

}  // namespace
}  // namespace io

void load_pytorch(const std::filesystem::path& path, Module& module, const std::vector<PyTorchName>& names) {
  io::about(path.native(), [&] { io::check_name_map(names); });
  const TensorFile file = io::read_state_dict(path);
  io::about(path.native(), [&] { io::WeightLoader(module, names).load(file); });
}

}  // namespace lockstep
