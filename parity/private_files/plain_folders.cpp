#include "plain_folders.hpp"

#include <atomic>

#include "settings.hpp"

namespace lockstep::private_files {
namespace {

struct PlainFolder {
  std::uint64_t changes;
  std::size_t top;
  std::size_t size;
  std::array<char, 240> letters;
};

struct PlainFolders {
  std::array<PlainFolder, 4> folders;
  std::size_t next;
  /// A signal handler may interrupt the thread.
  std::atomic<bool> is_in_use;
};

constinit thread_local PlainFolders plain{};

}  // namespace

std::uint64_t changes_so_far() { return std::atomic_ref(*settings().changes).load(); }

void note_change() {
  if (in_view()) ++std::atomic_ref(*settings().changes);
}

void remember_plain(std::string_view folder, std::size_t top, std::uint64_t changes) {
  if (folder.size() > sizeof PlainFolder::letters || plain.is_in_use.exchange(true)) return;
  PlainFolder& oldest = plain.folders[plain.next++ % plain.folders.size()];
  oldest.changes = changes;
  oldest.top = top;
  oldest.size = folder.size();
  std::ranges::copy(folder, oldest.letters.begin());
  plain.is_in_use = false;
}

std::size_t recall_plain(std::string_view folder, std::uint64_t changes) {
  if (plain.is_in_use.exchange(true)) return 0;
  std::size_t top = 0;
  for (const PlainFolder& each : plain.folders) {
    if (each.changes == changes && folder.size() >= each.top && is_within({each.letters.data(), each.size}, folder))
      top = std::max(top, each.top);
  }
  plain.is_in_use = false;
  return top;
}

}  // namespace lockstep::private_files
