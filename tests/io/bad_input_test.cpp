#include <sys/resource.h>
#include <sys/stat.h>

#include <cmath>
#include <csignal>

#include "io/forged.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/images.hpp"
#include "support/scratch.hpp"

namespace lockstep {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using testing::StartsWith;

struct BadFile {
  std::string bytes;
  std::string cause;
};

void expect_refusals(const std::vector<BadFile>& files, const std::function<void(const fs::path&)>& read) {
  const Scratch scratch;
  for (const auto& [bytes, cause] : files) {
    const fs::path path = scratch.write("bad", bytes);
    const std::string message = error_of([&] { read(path); });
    EXPECT_THAT(message, StartsWith(path.native() + ":")) << cause;
    EXPECT_THAT(message, HasSubstr(cause));
    EXPECT_EQ(message.find('\n'), std::string::npos) << message;
  }
}

std::string with_bytes_at(std::string file, std::size_t offset, const std::string& bytes) {
  return file.replace(offset, bytes.size(), bytes);
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& dtype = "U8") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
}

TEST(BadInput, ImagesAreRefusedWithTheFileAndTheCause) {
  const std::string small = gzip(idx({1, 1, 2}, "ab"));
  const std::string archive = contents(fixture("grey/stored.npz"));
  const std::string png = contents(fixture("grey/plain.png"));
  // A header is judged before the rest is unpacked, so padding can stand in for a bomb's body.
  const auto bomb = [](std::uint32_t images, std::size_t padding) {
    return gzip(idx({images, 1024, 1024}, std::string(1 << 15, '\0'))) + std::string(padding, '\0');
  };
  expect_refusals({{"", "is empty"},
                   {"just some text", "no known format"},
                   {gzip("just some text"), "no known format"},
                   {idx({1 << 20, 1024, 1024}, "ab"), "is cut off: it has 18 bytes"},
                   {idx({1, 1, 1}, "ab"), "is too long"},
                   {idx({~0U, ~0U, ~0U}, ""), "more than 2^48 elements"},
                   {idx({0, 2, 2}, ""), "holds no images"},
                   {idx({1, 0, 2}, ""), "0 by 2 pixels"},
                   {idx({2}, "ab"), "has the shape [2]; images need"},
                   {idx({16, 16, 3}, std::string(768, 'a')), "may be one image or many"},
                   {idx({1, 5, 5, 5}, std::string(125, 'a')), "1 to 4 channels"},
                   {bomb(1 << 20, 0), "compressed ones cannot hold"},
                   {bomb(1024, 2 << 20), "compression bomb"},
                   {bomb(5000, 6 << 20), "the limit is 4 GiB"},
                   {gzip(idx({1, 1, 1}, std::string(1 << 20, '\0'))), "unpacks to more than the 17 bytes"},
                   {with_bytes_at(small, small.size() - 8, "sums"), "damaged compressed data"},
                   {with_bytes_at(archive, archive.find("PK\1\2") - 1, "?"), "checksum is wrong"},
                   {npy("|O", "1, 1, 1", "pickle"), "no real numbers"},
                   {npy("<c8", "1, 1, 1", "12345678"), "no real numbers"},
                   {npy("|u1", "-1, 1, 1", ""), "negative extent"},
                   {npy("|u1", "99999999999999999999, 1, 1", ""), "an integer below 2^63"},
                   {npy("|u1", std::string(5000, '('), ""), "damaged .npy header"},
                   {"\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s, "claims a header of 4294967295 bytes"},
                   {npy_of_floats({0, NAN}), "not finite"},
                   {npy_of_floats({-2.5, 2.5}), "leaves open what black and white are"},
                   {npy_of_floats({0, 1.25}), "leaves open what black and white are"},
                   {bmp(60'000, 60'000, 8, 1, "\0\1"s), "60000 by 60000 pixels"},
                   {contents(fixture("other/pages.tiff")), "several pages"},
                   {contents(fixture("other/floats.tiff")), "leaves open what black and white are"},
                   {contents(fixture("other/animation.webp")), "is an animation"},
                   {bmp(1, 1, 24, 4, "1234"), "compression 4"},
                   {with_bytes_at(png, png.find("IDAT") + 9, "????"), "is damaged: PNG"}},
                  [](const fs::path& path) { open_images(path).images(); });
}

TEST(BadInput, CheckpointsAreRefusedWithTheFileAndTheCause) {
  const auto noted = [](const std::string& metadata) { return safetensors(R"({"__metadata__":{)" + metadata + "}}"); };
  expect_refusals(
      {{"", "is empty"},
       {"just some text", "is not a safetensors file"},
       {contents(fixture("grey/stored.npz")), "is a zip archive"},
       {little_endian(1ULL << 40, 8) + "{}", "claims a header of 1099511627776 bytes"},
       {safetensors(R"({"a":)"), "not valid JSON"},
       {safetensors(R"({"a":)" + std::string(100'000, '[')), "nested more than 32 deep"},
       {safetensors("{" + entry("a", "2", "0,2") + "," + entry("b\\n", "2", "1,3") + "}", "abc"), "overlap"},
       {safetensors("{" + entry("a", "1", "0,1") + "," + entry("a", "1", "1,2") + "}", "ab"), "names \"a\" twice"},
       {safetensors("{" + entry("a", "1", "1,2") + "}", "ab"), "belong to no tensor"},
       {safetensors("{" + entry("a", "3", "0,2") + "}", "ab"), "U8[3] takes 3 bytes"},
       {safetensors("{" + entry("a", "1099511627776", "0,1099511627776") + "}"), "is cut off"},
       {safetensors("{" + entry("a", "4294967296,4294967296", "0,0") + "}"), "more than 2^48 elements"},
       {safetensors("{" + entry("a", "-1", "0,0") + "}"), "whole numbers"},
       {safetensors("{" + entry("a", "1", "0,1", "F8_E5M2") + "}", "a"), "unsupported dtype"},
       {safetensors("{" + entry("a", "", "0,8", "U64") + "}", std::string(8, '\xFF')), "too large for i64"},
       {noted(R"("a":1)"), "not a map of strings"},
       {noted(""), "is not a checkpoint"},
       {noted(R"("lockstep.checkpoint":"2")"), "a checkpoint of format 2"},
       {noted(R"("lockstep.checkpoint":"1","lockstep.step":"-1")"), "for lockstep.step"}},
      read_checkpoint);
}

TEST(BadInput, JsonIsBoundedInSizeAndDepth) {
  expect_refusals({{"", "is empty"}, {std::string(33, '['), "nested more"}, {std::string(101, ' '), "limit for JSON"}},
                  [](const fs::path& path) { detail::read_json_text(path, 100); });
  const Scratch scratch;
  const std::string brackets_in_text = R"(["\")" + std::string(50, '[') + R"("])";
  EXPECT_EQ(detail::read_json_text(scratch.write("fine", brackets_in_text)), brackets_in_text);
}

TEST(BadInput, AFileCutOffAnywhereIsRefusedWhenItIsOpened) {
  const Scratch scratch;
  for (const std::string name :
       {"grey/plain.idx", "grey/two-members.gz", "grey/u1.npy", "grey/zip64.npz", "colour/deflated.npz",
        "grey/plain.png", "colour/plain.bmp", "grey/runs.bmp", "colour/lossless.webp", "grey/16-bit-big.tiff",
        "colour/palette.tiff", "other/grey.jpg", "other/progressive.jpg", "other/numpy.safetensors"}) {
    const fs::path path = scratch.write("cut", contents(fixture(name)));
    const auto open = [&] { name.ends_with("tensors") ? void(read_safetensors(path)) : void(open_images(path)); };
    for (std::uintmax_t size = fs::file_size(path); size-- > 0;) {
      fs::resize_file(path, size);
      ASSERT_THAT(error_of(open), StartsWith(path.native() + ":")) << name << " cut to " << size;
    }
  }
}

TEST(BadInput, PathsThatHoldNoImagesAreRefused) {
  const Scratch scratch;
  const auto refusal = [&](const std::string& name) { return error_of([&] { open_images(scratch.folder / name); }); };
  EXPECT_THAT(refusal("absent"), HasSubstr("absent: cannot be read: No such file"));
  ASSERT_EQ(::mkfifo((scratch.folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal("pipe"), HasSubstr("pipe: is not a regular file"));
  EXPECT_THAT(refusal(""), HasSubstr("holds no images; 1 files were skipped"));
  scratch.write("mixed/a", contents(fixture("grey/plain.png")));
  scratch.write("mixed/b", contents(fixture("grey/plain.idx")));
  EXPECT_THAT(refusal("mixed"), HasSubstr("holds both image files"));
  scratch.write("shards/a", contents(fixture("grey/plain.idx")));
  scratch.write("shards/b", contents(fixture("grey/stored.npz")).substr(0, 100));
  EXPECT_THAT(refusal("shards"), HasSubstr("shards/b: is cut off"));
  scratch.write("lost/a\nb.PNG", "");
  EXPECT_THAT(refusal("lost"), HasSubstr("a\\x0ab.PNG: is empty"));
}

/// While it lives, writes fail part of the way through, as on a full disk.
class LittleRoom {
 public:
  explicit LittleRoom(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  LittleRoom(const LittleRoom&) = delete;
  LittleRoom& operator=(const LittleRoom&) = delete;
  ~LittleRoom() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  void (*handler_)(int);
};

TEST(BadInput, AFullDiskLeavesTheStoredFileAndNothingElse) {
  const Scratch scratch;
  const fs::path path = scratch.write("kept", "what was there");
  const std::string message = error_of([&] {
    const LittleRoom room(1000);
    write_safetensors(path, {{"large", zeros({1000})}});
  });
  EXPECT_THAT(message, StartsWith(path.native() + ": cannot be written: "));
  EXPECT_EQ(contents(path), "what was there");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.folder), {}), 1);
}

TEST(AtomicFile, ReplacesTheTargetOfALinkAndKeepsItsPermissions) {
  const Scratch scratch;
  const fs::path target = scratch.write("target", "old");
  fs::permissions(target, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("target", scratch.folder / "link");
  detail::write_file(scratch.folder / "link", "new");
  EXPECT_EQ(contents(target), "new");
  EXPECT_EQ(fs::status(target).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(error_of([&] { detail::write_file(scratch.folder, ""); }), HasSubstr("Is a directory"));
}

}  // namespace
}  // namespace lockstep
