#include "sides/script/installed.hpp"

#include <dlfcn.h>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"

namespace lockstep::parity::script {
namespace {

namespace fs = std::filesystem;

fs::path library_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&adapter_folder), &library);
  return fs::canonical(library.dli_fname).parent_path();
}

}  // namespace

fs::path adapter_folder() {
  const fs::path folder = library_folder();
  // It lies beside this library, or in a wheel around it.
  for (const fs::path& package : {folder / "lockstep/lockstep_check", folder.parent_path()}) {
    if (fs::exists(package / "startup/sitecustomize.py")) return package / "startup";
  }
  throw Error(detail::text("the Python adapter is missing from ", (folder / "lockstep").string()));
}

fs::path private_files_library() {
  fs::path library = library_folder() / "lockstep/private-files.so";
  if (!fs::exists(library))
    throw Error(detail::text(library.string(), " is missing, and without it scripts would write to your files"));
  return library;
}

}  // namespace lockstep::parity::script
