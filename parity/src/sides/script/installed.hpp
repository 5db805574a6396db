#pragma once

#include <filesystem>

// The files that are installed with this library. A missing one is an `Error`.
namespace lockstep::parity::script {

/// The folder that starts the adapter when it is on PYTHONPATH.
std::filesystem::path adapter_folder();
std::filesystem::path private_files_library();

}  // namespace lockstep::parity::script
