#include "sides/script/real_folders.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {

namespace fs = std::filesystem;

bool lies_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

std::vector<fs::path> real_folders(std::map<std::string, std::string>& environment, const fs::path& working_folder) {
  const auto value = [&](const char* name, const std::string& otherwise = "") {
    const auto found = environment.find(name);
    return found == environment.end() || found->second.empty() ? otherwise : found->second;
  };
  const passwd* user = getpwuid(getuid());
  const fs::path home = value("HOME", user == nullptr ? "/nonexistent" : user->pw_dir);
  std::vector<fs::path> folders;
  enum class Missing { leave, make, make_with_parents };
  const auto add = [&](const std::string& name, Missing missing) {
    std::error_code error;
    const fs::path named = name.starts_with("~/") ? home / name.substr(2) : working_folder / name;
    const fs::path folder = fs::weakly_canonical(named, error);
    if (name.empty() || error) return false;
    if (missing != Missing::leave && !lies_within(folder, working_folder)) {
      if (missing == Missing::make_with_parents) fs::create_directories(folder.parent_path(), error);
      fs::create_directory(folder, error);
    }
    if (!fs::is_directory(folder, error)) return false;
    folders.push_back(fs::canonical(folder));
    return true;
  };

  for (const char* folder : {"/dev", "/dev/shm", "/proc", "/sys"}) add(folder, Missing::leave);
  for (const char* name : {"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME",
                           "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTHONPYCACHEPREFIX"})
    add(value(name), Missing::make_with_parents);
  const std::string cache = value("XDG_CACHE_HOME", home / ".cache");
  const bool has_cache = add(cache, Missing::make) && access(folders.back().c_str(), W_OK) == 0;
  const fs::path own_cache = folders.back() / "lockstep";
  // These are often links to a larger disk.
  for (const char* folder : {"/huggingface", "/torch"}) add(cache + folder, Missing::leave);
  const std::string keras = value("KERAS_HOME", home / ".keras");
  for (const char* folder : {"/datasets", "/models"}) add(keras + folder, Missing::make);
  add(value("TRITON_HOME", home) + "/.triton/cache", Missing::make);

  const std::string name =
      value("LOGNAME", value("USER", user == nullptr ? detail::text("uid_", getuid()) : user->pw_name));
  const bool has_inductor = add(detail::text(value("TMPDIR", "/tmp"), "/torchinductor_", name), Missing::leave);
  if (!has_inductor && has_cache) environment.emplace("TORCHINDUCTOR_CACHE_DIR", own_cache / "inductor");
  return folders;
}

}  // namespace lockstep::parity::script
