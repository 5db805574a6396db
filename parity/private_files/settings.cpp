#include "settings.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace lockstep::private_files {
namespace {

using layout::Setting;

constinit Settings current;
constinit bool environment_was_read = false;
constinit std::array<char, layout::largest_settings + 3 * PATH_MAX> storage{};

}  // namespace

const Settings& settings() {
  if (!environment_was_read && environ != nullptr) {
    environment_was_read = true;
    if (const char* folder = value_in(environ, layout::variable)) enter_view(folder);
  }
  return current;
}

void enter_view(const char* folder) {
  const Descriptor file(Path(folder, "/", layout::settings).c_str(), O_RDONLY);
  const Result size = file ? kernel(SYS_read, *file, storage.data(), layout::largest_settings) : *file;
  const Descriptor counter(Path(folder, "/", layout::changes).c_str(), O_RDWR);
  const Result changes = kernel(SYS_mmap, 0, sizeof(std::uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, *counter, 0);
  if (size <= 0 || changes < 0) {
    const Path message("parity-test: this process cannot reach its private files in ", folder, "\n");
    kernel(SYS_write, STDERR_FILENO, message.c_str(), message.size());
    kernel(SYS_exit_group, 126);
  }
  char* end = &storage[size];
  const auto kept = [&](const Path& path) {
    end = std::copy_n(path.c_str(), path.size(), end);
    return std::string_view(end - path.size(), path.size());
  };
  current.entries = {storage.data(), static_cast<std::size_t>(size)};
  current.changes = reinterpret_cast<std::uint64_t*>(changes);  // NOLINT(performance-no-int-to-ptr)
  current.files = kept(Path(folder, "/", layout::files));
  current.hidden = kept(Path(folder, "/", layout::hidden));
  current.folder = kept(Path(folder));
}

bool has_setting(Setting kind, std::string_view text) {
  bool found = false;
  for_each_setting([&](Setting each, std::string_view value) { found = found || (each == kind && value == text); });
  return found;
}

bool is_real(std::string_view path) {
  bool real = false;
  std::size_t longest = 0;
  for_each_setting([&](Setting kind, std::string_view folder) {
    if ((kind != Setting::real && kind != Setting::not_real) || folder.size() < longest) return;
    if (!is_within(path, folder)) return;
    longest = folder.size();
    real = kind == Setting::real;
  });
  return real;
}

bool holds_boundary(std::string_view path) {
  const Setting other = is_real(path) ? Setting::not_real : Setting::real;
  bool found = false;
  for_each_setting(
      [&](Setting kind, std::string_view folder) { found = found || (kind == other && is_within(folder, path)); });
  return found;
}

const char* value_in(char* const* environment, std::string_view name) {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const char* entry = *environment;
    if (std::strncmp(entry, name.data(), name.size()) == 0 && entry[name.size()] == '=') return entry + name.size() + 1;
  }
  return nullptr;
}

void log_to(const char* name, std::string_view entry) {
  const Descriptor log(Path(settings().folder, "/", name).c_str(), O_WRONLY | O_APPEND);
  if (log) kernel(SYS_write, *log, entry.data(), entry.size());
}

}  // namespace lockstep::private_files
