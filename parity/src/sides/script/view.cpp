#include "sides/script/view.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <utility>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"
#include "private_files/layout.hpp"
#include "sides/script/backstop.hpp"
#include "sides/script/installed.hpp"
#include "sides/script/real_folders.hpp"

namespace lockstep::parity::script {
namespace {

namespace fs = std::filesystem;
namespace layout = private_files::layout;
using detail::text;
using layout::Setting;

void write_whole(const fs::path& file, std::string_view bytes) {
  std::ofstream stream(file, std::ios::binary);
  checked((stream << bytes).flush() ? 0 : -1, "write a side's private file");
}

fs::path entry_path(const fs::path& path) {
  const fs::path whole = fs::absolute(path);
  return fs::weakly_canonical(whole.parent_path()) / whole.filename();
}

/// Calls `visit(entry, path in the view)` for all below `tree`, a folder before its entries.
template <class Visit>
void walk_tree(const fs::path& tree, const Visit& visit) {
  for (const auto& entry : fs::recursive_directory_iterator(tree, fs::directory_options::skip_permission_denied))
    visit(entry, "/" / entry.path().lexically_relative(tree));
}

/// Never overwrites. Pipes and sockets belong to the processes that made them, and are left out.
void copy_entry(const fs::directory_entry& entry, const fs::path& to) {
  std::error_code error;
  if (entry.is_symlink(error)) {
    fs::copy_symlink(entry, to, error);
  } else if (entry.is_directory(error)) {
    fs::create_directory(to, entry, error);
    if (!error) fs::permissions(to, fs::perms::owner_all, fs::perm_options::add, error);
  } else if (entry.is_regular_file(error) && fs::copy_file(entry, to, error)) {
    // A script may resume from its newest checkpoint.
    fs::last_write_time(to, entry.last_write_time(error), error);
  }
  // A process in the background may have removed it.
  if (error && error != std::errc::no_such_file_or_directory)
    throw Error(text("cannot copy a side's file to ", to.string(), ": ", error.message()));
}

/// The loader splits LD_PRELOAD at spaces and colons.
fs::path preloadable_library(const fs::path& folder) {
  const auto fits = [](const fs::path& path) { return path.native().find_first_of(" :") == std::string::npos; };
  fs::path library = private_files_library();
  if (fits(library)) return library;
  fs::path link = folder / library.filename();
  if (!fits(link))
    throw Error(text("cannot preload ", library.string(), ": set TMPDIR to a path without spaces or colons"));
  fs::create_symlink(library, link);
  return link;
}

std::string entry_of(Setting kind, std::string_view value) {
  return text(static_cast<char>(kind), value == "/" ? "" : value, '\0');
}

std::string joined(const std::string& head, const std::string& tail) {
  return text(head, head.empty() || tail.empty() ? "" : ":", tail);
}

}  // namespace

View::View(const Workspace& workspace, std::vector<fs::path> writable)
    : workspace_(workspace.folder()),
      pool_(workspace.pool()),
      unlisted_(workspace.outermost()),
      writable_(std::move(writable)) {
  fs::create_directory(pool_);
  std::string name = workspace_ / "view-XXXXXX";
  checked(mkdtemp(name.data()) == nullptr ? -1 : 0, "make a temporary folder");
  folder_ = name;
  for (const char* part : {layout::files, layout::hidden, layout::scratch}) fs::create_directory(folder_ / part);
  for (const char* part : {layout::birth, layout::reads, layout::refusals}) write_whole(folder_ / part, "");
  write_whole(folder_ / layout::changes, std::string(sizeof(std::uint64_t), '\0'));
  fs::permissions(own("/"), fs::status("/").permissions() | fs::perms::owner_all);
  for (fs::path& path : writable_) path = fs::canonical(path);
  // Only a folder with an own counterpart is listed by the view, which leaves the workspace out.
  make_own_folder(unlisted_.parent_path());
}

fs::path View::own(const fs::path& path) const { return folder_ / layout::files / path.relative_path(); }

void View::make_own_folder(const fs::path& path) {
  if (fs::is_directory(fs::symlink_status(own(path)))) return;
  make_own_folder(path.parent_path());
  const fs::file_status original = fs::symlink_status(path);
  if (fs::exists(original) && !fs::is_directory(original)) remove(path);
  fs::create_directory(own(path));
  if (fs::is_directory(original)) fs::permissions(own(path), original.permissions() | fs::perms::owner_all);
}

void View::require_untouched() const {
  // A side's own symbolic links could lead these writes to the user's files.
  if (has_inherited_ || !working_folder_.empty())
    throw Error("a view is given files only before it starts or inherits");
}

void View::remove(const fs::path& path) {
  require_untouched();
  const fs::path entry = entry_path(path);
  given_.insert(entry);
  fs::remove_all(own(entry));
  if (!fs::exists(fs::symlink_status(entry))) return;
  make_own_folder(entry.parent_path());
  const fs::path mark = folder_ / layout::hidden / entry.relative_path();
  fs::create_directories(mark);
  fs::permissions(mark, static_cast<fs::perms>(layout::hidden_mark), fs::perm_options::add);
}

void View::put(const fs::path& path, std::string_view bytes) {
  require_untouched();
  const fs::path entry = entry_path(path);
  make_own_folder(entry.parent_path());
  remove(entry);
  write_whole(own(entry), bytes);
  if (fs::is_regular_file(entry)) fs::permissions(own(entry), fs::status(entry).permissions());
}

void View::inherit(const View& other) {
  if (!working_folder_.empty() || std::exchange(has_inherited_, true)) return;
  const auto is_given = [&](const fs::path& path) {
    const auto holds = [&](const fs::path& given) { return lies_within(path, given); };
    return std::ranges::any_of(given_, holds) || std::ranges::any_of(other.given_, holds);
  };
  walk_tree(other.folder_ / layout::files, [&](const fs::directory_entry& entry, const fs::path& path) {
    if (!is_given(path)) copy_entry(entry, own(path));
  });
  walk_tree(other.folder_ / layout::hidden, [&](const fs::directory_entry& entry, const fs::path& path) {
    if (is_given(path)) return;
    const fs::path mark = folder_ / layout::hidden / path.relative_path();
    fs::create_directory(mark);
    fs::permissions(mark, entry.status().permissions(), fs::perm_options::add);
  });
}

void View::start(const fs::path& working_folder, Variables environment, const Variables& fallbacks,
                 const Variables& first_items, const std::function<void(const Variables&, const fs::path&)>& spawn) {
  working_folder_ = fs::weakly_canonical(fs::current_path() / working_folder);
  if (!working_folder_.has_filename()) working_folder_ = working_folder_.parent_path();
  const fs::path stored = fs::is_directory(working_folder_) ? working_folder_ : own(working_folder_);
  if (!fs::is_directory(stored)) throw Error(text("there is no folder ", working_folder.string()));
  if (!working_folder.empty()) environment["PWD"] = working_folder_;

  std::vector<fs::path> guarded{fs::current_path(), working_folder_};
  guarded.insert(guarded.end(), given_.begin(), given_.end());
  const auto is_writable = [&](const fs::path& path) {
    return std::ranges::any_of(writable_, [&](const fs::path& each) { return lies_within(path, each); });
  };
  guarded.erase(std::remove_if(guarded.begin(), guarded.begin() + 2, is_writable), guarded.begin() + 2);
  std::vector<fs::path> real = real_folders(environment, working_folder_);
  real.insert(real.end(), {workspace_, pool_});
  real.insert(real.end(), writable_.begin(), writable_.end());
  std::erase_if(guarded, [&](const fs::path& path) {
    return std::ranges::none_of(real, [&](const fs::path& each) { return lies_within(path, each); });
  });

  std::string settings = entry_of(Setting::unlisted, unlisted_.native()) + entry_of(Setting::checker, text(getpid()));
  for (const fs::path& path : real) settings += entry_of(Setting::real, path.native());
  for (const fs::path& path : guarded) settings += entry_of(Setting::not_real, path.native());
  // Landlock cannot take a folder out of one that it allows.
  if (has_backstop() && guarded.empty()) settings += entry_of(Setting::backstop, "");
  Variables all_fallbacks = fallbacks;
  all_fallbacks[layout::variable] = folder_;
  for (const auto& [name, value] : all_fallbacks) {
    settings += entry_of(Setting::fallback, text(name, '=', value));
    environment[name] = value;
  }
  for (const auto& [name, item] : first_items) {
    settings += entry_of(Setting::first_item, text(name, '=', item));
    environment[name] = joined(item, environment[name]);
  }
  // It comes last because it calls the kernel, where other preloaded libraries call the next one.
  const std::string library = preloadable_library(folder_);
  settings += entry_of(Setting::last_item, text("LD_PRELOAD=", library));
  environment["LD_PRELOAD"] = joined(environment["LD_PRELOAD"], library);
  if (std::ssize(settings) > layout::largest_settings) throw Error("there are too many writable paths");
  write_whole(folder_ / layout::settings, settings);

  std::async(std::launch::async, [&] {
    restrict_thread_to(real);
    spawn(environment, stored);
  }).get();
}

std::vector<View::Reading> View::readings_from(std::streamoff& position) const {
  std::vector<Reading> readings;
  std::ifstream log(folder_ / layout::reads);
  log.seekg(position);
  for (std::string entry; std::getline(log, entry, '\0') && !log.eof(); position += std::ssize(entry) + 1)
    readings.push_back({std::atoi(entry.c_str()), entry.substr(entry.find(' ') + 1)});
  return readings;
}

std::set<fs::path> View::files_read() const {
  std::set<fs::path> files;
  std::streamoff start = 0;
  for (Reading& reading : readings_from(start)) {
    if (!lies_within(reading.file, workspace_)) files.insert(std::move(reading.file));
  }
  return files;
}

fs::path View::refusals() const { return folder_ / layout::refusals; }

void View::keep_in(const fs::path& folder) const {
  fs::create_directories(folder);
  if (working_folder_.empty()) return;
  grant_access(folder_ / layout::files);
  walk_tree(folder_ / layout::files, [&](const fs::directory_entry& entry, const fs::path& path) {
    std::error_code unreadable;
    if (fs::is_directory(entry.symlink_status()) && fs::is_directory(path, unreadable)) return;
    const fs::path to = lies_within(path, working_folder_) ? folder / path.lexically_relative(working_folder_)
                                                           : folder / "_elsewhere" / path.relative_path();
    fs::create_directories(to.parent_path());
    copy_entry(entry, to);
  });
}

}  // namespace lockstep::parity::script
