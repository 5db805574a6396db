#include "formats/arrays.hpp"

#include "formats/gzip.hpp"
#include "formats/zip.hpp"

namespace lockstep::io {
namespace {

bool is_gzip(Bytes file) { return as_text(file).starts_with("\x1F\x8B"); }

std::optional<ArrayHeader> plain_header(Bytes start) {
  return is_array(start) ? std::optional(parse_array_header(start)) : std::nullopt;
}

/// `read` fills a span with the content's start, and returns how much of it there was.
template <class Read>
std::optional<ArrayHeader> packed_header(const Read& read) {
  const Block start(max_array_header_bytes);
  return plain_header(start.bytes().first(read(start.bytes())));
}

void check_size(const ArrayHeader& header, std::uint64_t file_bytes) {
  const std::uint64_t claimed = header.header_bytes + header.value_bytes();
  if (file_bytes == claimed) return;
  refuse(file_bytes < claimed ? "is cut off: it has " : "is too long: it has ", file_bytes, " bytes, and its shape ",
         header.shape, " takes ", claimed);
}

/// `content` gives the header's bytes and the values'.
StoredArray stored_array(const ArrayHeader& header, std::uint64_t packed_bytes, std::function<SharedBytes()> content) {
  auto load = [header, content = std::move(content)] {
    if (!header.unsupported.empty()) refuse("holds ", header.unsupported, ", which are no real numbers");
    const SharedBytes whole = content();
    check_size(header, whole.bytes.size());
    return SharedBytes{whole.owner, whole.bytes.subspan(header.header_bytes)};
  };
  return {.header = header, .packed_bytes = packed_bytes, .load = std::move(load)};
}

std::vector<StoredArray> arrays_in_zip(const SharedBytes& file) {
  std::vector<StoredArray> arrays;
  const auto archive = std::make_shared<const ZipArchive>(file);
  for (const ZipArchive::Member& member : archive->members()) {
    const std::optional<ArrayHeader> header = about(member.name, [&] {
      return packed_header([&](std::span<std::byte> start) { return archive->read(member, start); });
    });
    if (!header) continue;
    arrays.push_back(stored_array(*header, member.compressed ? member.packed_size : 0, [archive, member, header] {
      check_size(*header, member.size);
      return archive->extract(member);
    }));
    arrays.back().member = member.name.substr(0, member.name.size() - (member.name.ends_with(".npy") ? 4 : 0));
  }
  return arrays;
}

}  // namespace

std::vector<StoredArray> find_arrays(const SharedBytes& file) {
  if (is_zip(file.bytes)) return arrays_in_zip(file);
  const bool packed = is_gzip(file.bytes);
  const auto inflate = [&](std::span<std::byte> start) { return Inflater(file.bytes).read(start); };
  const auto header = packed ? packed_header(inflate) : plain_header(file.bytes);
  if (!header) return {};
  if (!packed) return {stored_array(*header, 0, [file] { return file; })};
  const std::uint64_t size = header->header_bytes + header->value_bytes();
  return {stored_array(*header, file.bytes.size(), [file, size] { return inflate_exactly(file.bytes, size); })};
}

}  // namespace lockstep::io
