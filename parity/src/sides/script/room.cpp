#include "sides/script/room.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace lockstep::parity::script {
namespace {

/// A trained weight with Adam's two slots and its gradient: in f64 and as it ran, before a step and after it.
constexpr double disk_per_trained = 95;
constexpr double memory_per_trained = 24;
/// A replay widens more weights than fit in here only while an op uses them.
constexpr double most_widened = 1.5e9;

/// The number after `name`, or the file's first without one. A limit such as "max" is none.
double number_in(const char* file, std::string_view name = "") {
  std::ifstream stream(file);
  for (std::string word; !name.empty() && stream >> word && word != name;) {
  }
  double number = 0;
  return stream >> number ? number : 1e18;
}

}  // namespace

Room room_needed(const ModelSize& size) {
  const auto trained = static_cast<double>(size.trained);
  return {trained > 0 ? disk_per_trained * trained : static_cast<double>(size.bytes),
          std::min(8 * static_cast<double>(size.weights), most_widened) + memory_per_trained * trained};
}

Room room_left(const std::filesystem::path& folder) {
  const double limit = number_in("/sys/fs/cgroup/memory.max");
  const double in_container =
      limit < 1e18 ? limit - std::min(number_in("/sys/fs/cgroup/memory.stat", "anon"), limit) : limit;
  return {static_cast<double>(space(folder).available),
          std::min(1024 * number_in("/proc/meminfo", "MemAvailable:"), in_container)};
}

}  // namespace lockstep::parity::script
