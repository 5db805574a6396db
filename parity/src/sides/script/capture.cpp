#include "sides/script/capture.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <ranges>
#include <set>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"
#include "sides/script/step.hpp"

namespace lockstep::parity::script {
namespace {

namespace fs = std::filesystem;
using detail::text;

constexpr int capture_format = 1;
constexpr std::string_view part_prefix = "ranks-";
constexpr const char* manifest_name = "capture.json";
constexpr const char* run_name = "run.json";

/// Part of the format: FNV-1a over words of eight bytes, with the high bits folded in, and the file's size.
std::string fingerprint_of(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::uint64_t hash = 0xcbf29ce484222325;
  std::int64_t size = 0;
  for (std::vector<std::uint64_t> words(1 << 14); stream; std::ranges::fill(words, 0)) {
    stream.read(reinterpret_cast<char*>(words.data()), std::ssize(words) * 8);
    size += stream.gcount();
    for (const std::uint64_t word : std::span(words).first((stream.gcount() + 7) / 8)) {
      hash = (hash ^ word) * 0x100000001b3;
      hash ^= hash >> 32;
    }
  }
  return text(hash, '-', size);
}

/// Calls `visit` with each description of a tensor in a turn.
template <class Visit>
void for_each_tensor(Json& turn, const Visit& visit) {
  if (!turn.contains("nodes")) return;
  for (Json& node : turn.at("nodes")) {
    if (node.contains("data")) visit(node.at("data"));
    if (!node.contains("observed")) continue;
    for (Json& data : node.at("observed")) visit(data);
  }
}

void mask_texts(Json& json, const CaptureWriter::Mask& mask, bool are_settings = false) {
  for (const auto& [name, part] : json.items()) {
    if (part.is_structured()) mask_texts(part, mask, name == "settings" || (are_settings && json.is_array()));
    if (part.is_string() && (are_settings || name == "text")) part = mask(are_settings ? name : "", part);
  }
}

bool is_part(const fs::path& path) { return path.filename().native().starts_with(part_prefix) && is_directory(path); }

/// The workspace must lie on the folder's file system.
fs::path prepared(const fs::path& given) {
  const fs::path whole = weakly_canonical(absolute(given));
  fs::path folder = whole.has_filename() ? whole : whole.parent_path();
  std::error_code error;
  create_directories(folder.parent_path(), error);
  if (error) throw Error(text("cannot make the folder ", given.string(), ": ", error.message()));
  if (!exists(folder)) return folder;
  const auto is_ours = [](const fs::path& each) {
    return is_part(each) || each.filename().native().starts_with("lockstep-");
  };
  try {
    // One that cannot be opened may be waiting for this machine's ranks.
    if (is_directory(folder) && std::ranges::all_of(fs::directory_iterator(folder), is_ours))
      const Capture whole_already(folder);
  } catch (const Error&) {
    return folder;
  }
  throw Error(text(given.string(), " is there already, and a capture overwrites nothing"));
}

Json json_in(const fs::path& file) {
  std::ifstream stream(file);
  return Json::parse(stream);
}

class Playback final : public Channel {
 public:
  Playback(const std::map<int, std::vector<Json>>& turns, bool has_ended, fs::path links,
           std::unique_ptr<Channel> replayer)
      : turns_(turns), has_ended_(has_ended), links_(std::move(links)), replayer_(std::move(replayer)) {}

  std::vector<Json> next_turn(const Order& order) override {
    std::vector<Json> turns = peek();
    // The tail after the last judged step has nothing for one who watches.
    if (!turns.empty() && !order.tail && turns[0].value("tail", false) && !turns[0].value("ended", false)) {
      ++next_;
      turns = peek();
    }
    if (turns.empty() && !has_ended_ && order.watch > 0) throw OutOfTime();
    const bool wants_step = !order.tail && order.watch == 0 && replayer_;
    if (wants_step && (turns.empty() ? !has_ended_ : turns[0].contains("watched")))
      throw Error("a capture has too few steps for that: capture it again with more --steps");
    if (turns.empty() || (order.tail && !turns[0].value("tail", false) && order.watch == 0)) return {};
    if (order.tail && turns[0].contains("watched")) return {};
    ++next_;
    if (order.watch > 0 || !replayer_) return turns;
    for (Json& turn : turns) for_each_tensor(turn, [&](Json& data) { link(data); });
    return turns;
  }

  Json replay(const Json& request) override {
    if (!std::exchange(has_started_, true)) replayer_->next_turn({});
    return replayer_->replay(request);
  }

 private:
  std::vector<Json> peek() const {
    std::vector<Json> turns;
    for (const std::vector<Json>& own : std::views::values(turns_)) {
      if (next_ >= own.size()) return {};
      turns.push_back(own[next_]);
    }
    return turns;
  }

  /// The checker removes each file that it is given.
  void link(Json& data) {
    const fs::path name = links_ / text(++links_made_, ".tensor");
    create_symlink(fs::path(data.at("file").get<std::string>()), name);
    data["file"] = name.string();
  }

  const std::map<int, std::vector<Json>>& turns_;
  bool has_ended_;
  fs::path links_;
  std::unique_ptr<Channel> replayer_;
  std::size_t next_ = 0;
  std::int64_t links_made_ = 0;
  bool has_started_ = false;
};

}  // namespace

CaptureWriter::CaptureWriter(const fs::path& folder)
    : folder_(prepared(folder)),
      workspace_(exists(folder_) ? folder_ : folder_.parent_path()),
      part_(workspace_.folder() / "part") {
  create_directories(part_ / "tensors");
  create_directory(part_ / "sources");
}

void CaptureWriter::add(std::vector<Json> turns) {
  for (Json& turn : turns) {
    for_each_tensor(turn, [&](Json& data) {
      const fs::path file = data.at("file").get<std::string>();
      const std::string fingerprint = fingerprint_of(file);
      const std::string name = text("tensors/", data.at("checksum").dump(), '-', fingerprint);
      if (files_.emplace(name, fingerprint).second) copy_file(file, part_ / name);
      const Stored spent(data);
      data["file"] = name;
    });
    turns_.push_back(std::move(turn));
  }
}

void CaptureWriter::add_nudged(std::vector<Json> turns) {
  for (Json& turn : turns) {
    for_each_tensor(turn, [](Json& data) {
      const Stored spent(data);
      data.erase("file");
    });
    nudged_.push_back({{"rank", turn.at("rank")}, {"tail", turn.value("tail", false)}, {"nodes", turn.at("nodes")}});
  }
}

void CaptureWriter::write(const std::string& name, const std::string& bytes) {
  if (!(std::ofstream(part_ / name, std::ios::binary) << bytes << std::flush))
    throw Error(text("cannot write the capture ", folder_.string(), ": ", std::strerror(errno)));
  files_[name] = fingerprint_of(part_ / name);
}

void CaptureWriter::finish(const CaptureFacts& facts, const Mask& mask) {
  Json run{{"name", facts.name}, {"framework", facts.framework}, {"steps", facts.steps},
           {"skip", facts.skip}, {"ended", facts.has_ended},     {"sources", Json::object()}};
  for (const auto& [name, source] : facts.sources) {
    const std::string file = text("sources/", run["sources"].size(), ".txt");
    write(file, mask("", source));
    run["sources"][name] = file;
  }
  std::set<int> ranks;
  for (const Json& turn : turns_) ranks.insert(turn.at("rank").get<int>());
  for (Json* turns : {&turns_, &nudged_}) mask_texts(*turns, mask);
  run.update({{"turns", std::move(turns_)}, {"nudged", std::move(nudged_)}});
  write(run_name, run.dump(-1, ' ', false, Json::error_handler_t::replace));
  write(manifest_name, Json{{"format", capture_format}, {"files", files_}}.dump(1));

  const int descriptor = checked(open(part_.c_str(), O_RDONLY | O_CLOEXEC), "write the capture");
  const int synced = syncfs(descriptor);
  close(descriptor);
  checked(synced, "write the capture");
  const fs::path target = folder_ / text(part_prefix, *ranks.begin(), '-', *ranks.rbegin());
  if (exists(target)) throw Error(text(target.string(), " is there already, and a capture overwrites nothing"));
  create_directory(folder_);
  rename(part_, target);
}

Capture::Capture(const fs::path& folder) {
  try {
    for (const fs::path& part : std::set<fs::path>(fs::directory_iterator(folder), {})) {
      if (is_part(part)) read_part(canonical(part));
    }
    if (turns_.empty() && is_regular_file(folder / manifest_name))
      throw Error(text(folder.string(), " is one part of a capture: give the folder that holds it"));
    if (turns_.empty()) throw Error(text(folder.string(), " is a folder, but no capture"));
    const int ranks = turns_.begin()->second.front().at("ranks");
    for (int rank = 0; rank < std::max(ranks, static_cast<int>(turns_.size())); ++rank) {
      if (!turns_.contains(rank) || turns_.at(rank).front().at("ranks") != ranks)
        throw Error(text("the capture ", folder.string(), " lacks rank ", rank, " of ", ranks,
                         ": copy the folders that all the job's machines wrote into one"));
    }
  } catch (const Json::exception& error) {
    throw Error(text("the capture ", folder.string(), " is damaged: ", error.what()));
  }
}

void Capture::read_part(const fs::path& part) {
  const std::string whose = text("the capture ", part.parent_path().string());
  const auto damaged = [&](const std::string& name) {
    return Error(text(whose, " is damaged: ", (part.filename() / name).string(), " is missing or has changed"));
  };
  if (!is_regular_file(part / manifest_name)) throw damaged(manifest_name);
  const Json manifest = json_in(part / manifest_name);
  if (const std::int64_t format = manifest.at("format"); format != capture_format) {
    if (format < capture_format) throw damaged(manifest_name);
    throw Error(text(whose, " has format ", format, ", which is newer than this release's ", capture_format));
  }
  std::map<std::string, fs::path> files;
  for (const auto& [name, fingerprint] : manifest.at("files").items()) {
    const fs::path file = weakly_canonical(part / name);
    const bool is_inside = !name.starts_with('/') && name.find("..") == std::string::npos;
    if (!is_inside || !is_regular_file(file) || fingerprint != fingerprint_of(file)) throw damaged(name);
    files[name] = file;
  }
  const auto file_named = [&](const std::string& name) {
    if (!files.contains(name)) throw damaged(name);
    return files.at(name);
  };
  Json run = json_in(file_named(run_name));
  const bool is_first = turns_.empty();
  if (is_first) facts_ = {run.at("name"), run.at("framework"), run.at("steps"), run.at("skip"), true};
  if (facts_.framework != "torch" && facts_.framework != "tensorflow") throw damaged(run_name);
  if (facts_.steps != run.at("steps") || facts_.skip != run.at("skip"))
    throw Error(text(whose, " has parts that were captured with other --steps or --skip"));
  facts_.has_ended = facts_.has_ended && run.at("ended");
  for (const auto& [name, file] : run.at("sources").items())
    std::getline(std::ifstream(file_named(file)), facts_.sources[name], '\0');
  const auto earlier = turns_.size();
  std::set<int> ranks;
  for (Json& turn : run.at("turns")) {
    for_each_tensor(turn, [&](Json& data) { data["file"] = file_named(data.at("file")).string(); });
    const int rank = *ranks.insert(turn.at("rank").get<int>()).first;
    turns_[rank].push_back(std::move(turn));
  }
  if (turns_.size() != earlier + ranks.size()) throw Error(whose + " has a rank twice, from two runs");
  for (const Json& turn : run.at("nudged")) nudged_[turn.at("rank")].push_back(turn);
}

std::unique_ptr<Channel> Capture::play(const fs::path& links, std::unique_ptr<Channel> replayer) const {
  create_directory(links);
  return std::make_unique<Playback>(turns_, facts_.has_ended, links, std::move(replayer));
}

std::unique_ptr<Channel> Capture::play_nudged() const {
  if (nudged_.empty()) throw Error("its capture has no run with other floats");
  return std::make_unique<Playback>(nudged_, true, fs::path(), nullptr);
}

}  // namespace lockstep::parity::script
