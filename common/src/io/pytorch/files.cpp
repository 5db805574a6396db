#include "io/pytorch/files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "io/formats/bytes.hpp"

namespace lockstep::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view index_ending = ".safetensors.index.json";

fs::path weights_in(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
    names.push_back(entry.path().filename());
  if (error) refuse("cannot be read: ", error.message());
  std::ranges::sort(names);
  for (const char* usual :
       {"model.safetensors", "model.safetensors.index.json", "diffusion_pytorch_model.safetensors"}) {
    if (std::ranges::binary_search(names, usual)) return folder / usual;
  }
  for (const std::string_view ending : {index_ending, std::string_view(".safetensors")}) {
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found),
                         [&](const std::string& name) { return name.ends_with(ending); });
    if (found.size() > 1)
      refuse("holds several files of weights: ", printable(detail::list_some(found)), "; name one of them");
    if (!found.empty()) return folder / found.front();
  }
  refuse(
      "holds no .safetensors file. Pickles, such as pytorch_model.bin, are not read: convert them with "
      "safetensors.torch.save_file");
}

/// By shard, the tensors that it must hold.
std::map<std::string, std::vector<std::string>> read_index(const fs::path& path) {
  const auto index = nlohmann::json::parse(detail::read_json_text(path), nullptr, false);
  return about(path.native(), [&] {
    const auto weights = index.find("weight_map");
    if (weights == index.end() || !weights->is_object()) refuse("is no index of shards: it lacks a \"weight_map\"");
    std::map<std::string, std::vector<std::string>> shards;
    for (const auto& [key, shard] : weights->items()) {
      if (!shard.is_string() || shard.get<std::string>().find('/') != std::string::npos) {
        refuse("must name a file of its own folder for ", printable(key));
      }
      shards[shard.get<std::string>()].push_back(key);
    }
    return shards;
  });
}

}  // namespace

TensorFile read_state_dict(const fs::path& path) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? about(path.native(), [&] { return weights_in(path); }) : path;
  if (!file.native().ends_with(index_ending)) return read_safetensors(file);
  TensorFile whole;
  for (const auto& [name, keys] : read_index(file)) {
    const fs::path shard_path = file.parent_path() / name;
    TensorFile shard = read_safetensors(shard_path);
    for (const std::string& key : keys) {
      const Tensor* tensor = shard.tensors.find(key);
      if (tensor == nullptr)
        refuse(printable(shard_path.native(), longest_path), ": lacks ", printable(key),
               ", which the index places there");
      whole.tensors.set(key, *tensor);
    }
    whole.metadata.merge(shard.metadata);
  }
  return whole;
}

}  // namespace lockstep::io
