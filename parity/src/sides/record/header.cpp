#include "sides/record/header.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "lockstep/detail/arithmetic.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::parity {
namespace {

using detail::text;
using Json = nlohmann::json;

constexpr int format = 1;

std::string processor() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos) return line.substr(line.find(": ") + 2);
  }
  return "unknown";
}

/// All that can decide a run's bits; the mode does not.
Json conditions_json(const std::string& scenario, const Setup& setup, std::uint64_t program) {
  Json options = Json::object();
  for (const Option& option : setup.options.all()) {
    std::visit([&](const auto& value) { options[option.name] = value; }, option.value);
  }
  return {{"scenario", scenario},
          {"options", options},
          {"dtype", to_string(setup.dtype)},
          {"seed", setup.seed},
          {"threads", thread_count()},
          {"build", text("Lockstep ", LOCKSTEP_VERSION, ", compiler ", __VERSION__)},
          {"cpu", processor()},
          {"arithmetic", detail::arithmetic},
          {"kernels", to_string(setup.kernels)},
          {"matmul_precision", to_string(setup.matmul_precision)},
          {"program", std::to_string(program)}};
}

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// Since arithmetic 2, our own f32 kernels give the same bits on any machine.
std::string deciding(Json conditions) {
  if (conditions["arithmetic"] >= 2 && conditions["dtype"] == "f32" && conditions["kernels"] == "lockstep") {
    for (const char* name : {"threads", "build", "cpu"}) conditions.erase(name);
  }
  return dump(conditions);
}

/// What no scenario has an option for stays as text, since a record may carry any notes there.
OptionValue option_value(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_array() &&
      std::all_of(value.begin(), value.end(), [](const Json& entry) { return entry.is_number_integer(); })) {
    return value.get<std::vector<std::int64_t>>();
  }
  return value.is_string() ? value.get<std::string>() : dump(value);
}

/// A field that is null counts as absent.
template <class Value>
Value field(const Json& json, const char* name, const Value& otherwise) {
  const auto found = json.find(name);
  try {
    return found == json.end() || found->is_null() ? otherwise : found->get<Value>();
  } catch (const Json::exception&) {
    throw Error(text('"', name, "\" cannot be ", detail::printable(dump(*found), 40)));
  }
}

double half_ulp(std::string_view dtype) { return dtype == "bf16" ? 0x1p-7 : dtype == "f16" ? 0x1p-10 : 0; }

Json parse_json(const std::string& content) {
  try {
    return Json::parse(content);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    const std::string_view without_code = message.substr(message.find(' ') + 1);
    throw Error(text("it is not a JSON object: ", detail::printable(without_code, 160)));
  }
}

RecordHeader parse(const std::string& content) {
  const Json json = parse_json(content);
  if (!json.is_object()) throw Error("it is not a JSON object");
  if (!json.contains("format")) throw Error("it has no \"format\"");
  if (json["format"] != format)
    throw Error(
        text("it has format ", detail::printable(dump(json["format"]), 40), ", and only ", format, " can be read"));

  const auto products = field<std::string>(json, "matmul_precision", "f32");
  RecordHeader header{.producer = field<std::string>(json, "producer", ""),
                      .scenario = field<std::string>(json, "scenario", ""),
                      .follows = field(json, "follows", false),
                      .ignore = field<std::vector<std::string>>(json, "ignore", {}),
                      .framework = field<std::string>(json, "framework", ""),
                      .half_ulp = std::max(half_ulp(field<std::string>(json, "dtype", "")), half_ulp(products)),
                      .weight_half_ulp = half_ulp(field<std::string>(json, "weight_dtype", ""))};
  for (const auto& [name, value] : field<Json::object_t>(json, "options", {}))
    header.options.emplace_back(name, option_value(value));
  if (!json.contains("program") || !json.contains("build")) return header;
  header.seed = field<std::uint64_t>(json, "seed", 0);
  Json conditions = conditions_json("", {}, 0);
  for (const auto& entry : conditions.items()) entry.value() = json.value(entry.key(), Json());
  conditions["arithmetic"] = field(json, "arithmetic", 1);
  conditions["kernels"] = field<std::string>(json, "kernels", "lockstep");
  conditions["matmul_precision"] = products;
  header.conditions = deciding(conditions);
  return header;
}

}  // namespace

RecordHeader read_header(const std::filesystem::path& file) {
  const std::string content = detail::read_json_text(file);
  try {
    return parse(content);
  } catch (const Error& error) {
    throw Error(text(detail::printable(file.string()), ": ", error.what()));
  }
}

std::string conditions_of(const std::string& scenario, const Setup& setup, std::uint64_t program) {
  return deciding(conditions_json(scenario, setup, program));
}

void write_header(const std::filesystem::path& folder, const std::string& scenario, const Setup& setup,
                  std::uint64_t program) {
  Json json = conditions_json(scenario, setup, program);
  json["format"] = format;
  json["producer"] = text("Lockstep ", LOCKSTEP_VERSION, ", ", setup.mode, ", ", setup.dtype,
                          setup.matmul_precision == MatmulPrecision::bf16 ? ", bf16 products" : "");
  json["mode"] = to_string(setup.mode);
  detail::write_file(folder / header_name, dump(json, 2) + '\n');
}

}  // namespace lockstep::parity
