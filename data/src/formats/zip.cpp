#include "formats/zip.hpp"

#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <utility>

#include "formats/gzip.hpp"

namespace lockstep::io {

/// libzip's own source for memory would do, but only this one can tell where in the file a member lies.
struct ZipArchive::Source {
  SharedBytes file;
  std::uint64_t position = 0;
  zip_error_t error{};
};

namespace {

constexpr zip_int64_t max_members = 65'536;

zip_int64_t serve_source(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
  auto& [file, position, error] = *static_cast<ZipArchive::Source*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ: {
      const std::uint64_t count = std::min<std::uint64_t>(length, file.bytes.size() - position);
      std::ranges::copy(file.bytes.subspan(position, count), static_cast<std::byte*>(data));
      position += count;
      return static_cast<zip_int64_t>(count);
    }
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t offset = zip_source_seek_compute_offset(position, file.bytes.size(), data, length, &error);
      if (offset < 0) return -1;
      position = static_cast<std::uint64_t>(offset);
      return 0;
    }
    case ZIP_SOURCE_TELL: return static_cast<zip_int64_t>(position);
    case ZIP_SOURCE_STAT:
      *static_cast<zip_stat_t*>(data) = {.valid = ZIP_STAT_SIZE, .size = file.bytes.size()};
      return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&error, data, length);
    default: return 0;
  }
}

[[noreturn]] void refuse_zip(zip_error_t* error) {
  const int code = zip_error_code_zip(error);
  if (code == ZIP_ER_MEMORY) throw std::bad_alloc();
  if (code == ZIP_ER_NOZIP) refuse("is cut off: a zip archive ends with its directory");
  if (code == ZIP_ER_CRC) refuse("is damaged: its checksum is wrong");
  if (code == ZIP_ER_NOPASSWD) refuse("is encrypted");
  refuse("cannot be read as zip: ", zip_error_strerror(error));
}

class OpenMember {
 public:
  OpenMember(zip_t* archive, std::uint64_t index) : file_(zip_fopen_index(archive, index, 0), zip_fclose) {
    if (!file_) refuse_zip(zip_get_error(archive));
  }

  std::size_t read(std::span<std::byte> content) const {
    std::size_t done = 0;
    while (done < content.size()) {
      const zip_int64_t count = zip_fread(file_.get(), content.data() + done, content.size() - done);
      if (count < 0) refuse_zip(zip_file_get_error(file_.get()));
      if (count == 0) break;
      done += static_cast<std::size_t>(count);
    }
    return done;
  }

 private:
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
};

}  // namespace

bool is_zip(Bytes file) { return as_text(file).starts_with("PK\3\4") || as_text(file).starts_with("PK\5\6"); }

ZipArchive::ZipArchive(SharedBytes file) : source_(std::make_unique<Source>(Source{std::move(file)})) {
  zip_error_t error{};
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> finish(&error, zip_error_fini);
  zip_source_t* const source = zip_source_function_create(serve_source, source_.get(), &error);
  if (source != nullptr) archive_ = zip_open_from_source(source, ZIP_RDONLY, &error);
  if (archive_ != nullptr) return;
  zip_source_free(source);
  refuse_zip(&error);
}

ZipArchive::~ZipArchive() { zip_discard(archive_); }

std::vector<ZipArchive::Member> ZipArchive::members() const {
  const zip_int64_t count = zip_get_num_entries(archive_, 0);
  if (count > max_members) refuse("has ", count, " members; the limit is ", max_members);
  std::vector<Member> found;
  std::uint64_t room = source_->file.bytes.size();
  for (std::uint64_t index = 0; std::cmp_less(index, count); ++index) {
    zip_stat_t entry{};
    if (zip_stat_index(archive_, index, 0, &entry) != 0) refuse_zip(zip_get_error(archive_));
    if (entry.comp_size > room) refuse("has members that overlap, like a zip bomb");
    room -= entry.comp_size;
    found.push_back({index, entry.name, entry.comp_method != ZIP_CM_STORE, entry.comp_size, entry.size, entry.crc});
  }
  return found;
}

std::size_t ZipArchive::read(const Member& member, std::span<std::byte> content) const {
  return OpenMember(archive_, member.index).read(content);
}

SharedBytes ZipArchive::extract(const Member& member) const {
  const OpenMember open(archive_, member.index);
  std::array<std::byte, 1> one{};
  if (member.compressed) {
    check_expansion(member.packed_size, member.size);
    const Block content(member.size);
    // Reading on to the end makes libzip verify the checksum.
    if (open.read(content.bytes()) != member.size || open.read(one) != 0) {
      refuse("does not unpack to the ", member.size, " bytes that the archive claims");
    }
    return content.share();
  }
  if (open.read(one) == 0) return {};
  const Bytes content = ByteReader(source_->file.bytes).seek(source_->position - 1).take(member.size);
  if (crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()) != member.checksum) {
    refuse("is damaged: its checksum is wrong");
  }
  return {source_->file.owner, content};
}

}  // namespace lockstep::io
