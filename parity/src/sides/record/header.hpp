#pragma once

#include <filesystem>

#include "sides/record/record.hpp"

namespace lockstep::parity {

inline constexpr const char* header_name = "run.json";

RecordHeader read_header(const std::filesystem::path& file);

}  // namespace lockstep::parity
