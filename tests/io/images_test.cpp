#include "lockstep/io/images.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "io/forged.hpp"
#include "lockstep/io/safetensors.hpp"
#include "support/scratch.hpp"

namespace lockstep {
namespace {

using namespace std::string_literals;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using Indices = std::vector<std::int64_t>;

const ImageOptions as_bytes{.range = {0, 255}};

auto near(const std::vector<double>& values, double margin = 1e-4) { return Pointwise(DoubleNear(margin), values); }

/// The pixels of make_fixtures.py, from 0 to 1.
Tensor pattern(std::int64_t count, int channels) {
  std::vector<float> values;
  for (std::int64_t place = 0; place < count * 30 * channels; ++place) {
    const std::int64_t pixel = place / channels;
    const std::int64_t sum = 83 * (pixel / 30) + 37 * (pixel / 6 % 5) + 11 * (pixel % 6) + 101 * (place % channels);
    values.push_back(static_cast<float>(sum % 256) / 255);
  }
  return from_values(values, {count, 5, 6, channels});
}

TEST(Images, TheSamePixelsGiveTheSameBitsInEveryFormUnderAnyName) {
  const Scratch scratch;
  int forms = 0;
  for (const int channels : {1, 3}) {
    for (const fs::path& path : fs::directory_iterator(fixture(channels == 1 ? "grey" : "colour"))) {
      const bool is_picture = std::set<fs::path>{".png", ".bmp", ".tiff", ".webp"}.contains(path.extension());
      const Tensor images = open_images(scratch.write("misnamed.jpg", contents(path))).images();
      EXPECT_TRUE(same_bits(images, pattern(is_picture ? 1 : 2, channels))) << path << ": " << to_string(images);
      ++forms;
    }
  }
  EXPECT_EQ(forms, 44);
}

TEST(Images, JpegsComeOutAsPillowReadsThem) {
  const Named pillow = read_safetensors(fixture("other/pillow.safetensors")).tensors;
  for (const std::string name : {"grey.jpg", "progressive.jpg", "cmyk.jpg", "turned.jpg"}) {
    const Tensor image = open_images(fixture("other/" + name), {.channels = 3, .range = {0, 255}}).images();
    EXPECT_EQ(image.shape(), Shape({1, 5, 6, 3})) << name;
    EXPECT_THAT(image.to_vector(), near(pillow.at(name).to_vector(), 1.01)) << name;
  }
}

TEST(Images, AreResizedAndTurnedGreyAsPillowDoes) {
  const Named pillow = read_safetensors(fixture("other/pillow.safetensors")).tensors;
  const auto read = [](const std::string& name, const ImageOptions& options) {
    return open_images(fixture(name), options).images().to_vector();
  };
  EXPECT_THAT(read("grey/plain.png", {.size = Size2(2, 4)}), near(pillow.at("shrunk").to_vector(), 1e-6));
  EXPECT_THAT(read("grey/plain.png", {.size = Size2(7, 9)}), near(pillow.at("grown").to_vector(), 1e-6));
  EXPECT_THAT(read("colour/plain.png", {.channels = 1}), near(pillow.at("luma").to_vector(), 1e-6));
}

TEST(Images, ValuesAreScaledAndAlphaIsLaidOverBlack) {
  const Scratch scratch;
  const auto read = [&](const std::string& file, const ImageOptions& options = {}) {
    return open_images(scratch.write("file", file), options).images().to_vector();
  };
  EXPECT_THAT(read(npy("|u1", "1, 1, 2, 2", "\xFF\x33\x66\xFF")), near({0.2, 0.4}));
  EXPECT_THAT(read(npy("|b1", "1, 1, 2", "\0\1"s), {.channels = 3, .range = {-1, 1}}), near({-1, -1, -1, 1, 1, 1}));
  EXPECT_THAT(read(npy_of_floats({-1, 0.5})), near({0, 0.75}));
  EXPECT_THAT(read(npy_of_floats({25.5, 255})), near({0.1, 1}));
  EXPECT_THAT(read(npy_of_floats({-3, 1}), {.stored_range = ValueRange{-4, 4}}), near({0.125, 0.625}));
}

TEST(Images, BmpsOfFewBitsFollowTheirSpecification) {
  const Scratch scratch;
  const auto read = [&](const std::string& file) {
    return open_images(scratch.write("file", file), as_bytes).images().to_vector();
  };
  EXPECT_THAT(read(bmp(3, 1, 1, 0, "\xA0\0\0\0"s)), near({1, 0, 1}));
  EXPECT_THAT(read(bmp(1, 1, 16, 0, "\x1F\x7C\0\0"s)), near({255, 0, 255}));
  // A run of three, a move one up, three literal pixels, the end.
  EXPECT_THAT(read(bmp(6, 2, 4, 2, "\3\x12\0\2\0\1\0\3\x45\x60\0\1"s)), near({0, 0, 0, 4, 5, 6, 1, 2, 1, 0, 0, 0}));
}

TEST(Images, SubfoldersAreClassesAndOtherFilesAreCounted) {
  const Scratch scratch;
  scratch.write("dogs/deeper/b.JPEG", contents(fixture("other/progressive.jpg")) + "appended by a camera");
  scratch.write("cats/z.PNG", contents(fixture("grey/plain.png")));
  scratch.write("cats/no extension", bmp(1, 1, 8, 0, "\x33\0\0\0"s));
  for (const char* stray : {".DS_Store", "cats/._z.PNG", "cats/Thumbs.db"}) scratch.write(stray, "\0\0\0\1Bud1"s);
  scratch.write("BMW.txt", "BMW, and other notes of some length");
  scratch.write("dogs/done", "");
  scratch.write("download.zip", "PK\3\4 and no more");
  fs::create_directory_symlink(scratch.folder, scratch.folder / "dogs/circle");

  const ImageSet set = open_images(scratch.folder, {.size = 2});
  EXPECT_THAT(set.class_names(), ElementsAre("cats", "dogs"));
  EXPECT_THAT(set.labels().to_vector(), ElementsAre(0, 0, 1));
  EXPECT_EQ(set.skipped(), 6);
  EXPECT_EQ(set.images().shape(), Shape({3, 2, 2, 3}));
  EXPECT_THAT(set.slice(0, 1).images().to_vector(), near(std::vector(12, 0.2)));
  EXPECT_EQ(set.with_labels([](std::int64_t label) { return label == 1; }).name(0), "dogs/deeper/b.JPEG");
  EXPECT_THAT(error_of([&] { open_images(scratch.folder); }), HasSubstr("z.PNG: has 5 by 6 pixels, and cats/no ext"));
  EXPECT_THAT(error_of([&] { set.label(3); }), HasSubstr("no image 3 in a set of 3"));

  scratch.write("loose.png", contents(fixture("grey/plain.png")));
  EXPECT_THAT(error_of([&] { open_images(scratch.folder, {.size = 2}).labels(); }),
              HasSubstr("has no labels: loose.png is not in a class's folder"));
}

TEST(Images, FoldersNamedForSplitsAreNoClasses) {
  const Scratch scratch;
  for (const char* name : {"Train/a/1", "Train/b/1", "test/c/1"}) scratch.write(name, bmp(1, 1, 8, 0, "1234"));
  EXPECT_THAT(open_images(scratch.folder).class_names(), ElementsAre("a", "b"));
  EXPECT_THAT(open_images(scratch.folder, {.split = Split::test}).class_names(), ElementsAre("c"));
}

/// For each split, the first image's name or the refusal, after `names` have been written with that content.
std::array<std::string, 2> splits_of(const std::vector<std::string>& names, const std::string& content) {
  const Scratch scratch;
  for (const std::string& name : names) scratch.write(name, content);
  std::array<std::string, 2> found;
  for (const Split split : {Split::train, Split::test}) {
    std::string& outcome = found[static_cast<std::size_t>(split)];
    const std::string error = error_of([&] {
      const ImageSet set = open_images(scratch.folder, {.split = split});
      outcome = std::to_string(set.size()) + " from " + set.name(0);
    });
    if (outcome.empty()) outcome = error;
  }
  return found;
}

TEST(Images, FoldersGiveTheSplitThatIsAskedForOrNameTheDoubt) {
  const auto splits = [](const std::vector<std::string>& names) { return splits_of(names, bmp(1, 1, 8, 0, "1234")); };
  EXPECT_THAT(splits({"train/a", "val/b"}), ElementsAre("1 from a", "1 from b"));
  EXPECT_THAT(splits({"train/a", "val/b", "test/c"}), ElementsAre("1 from a", "1 from c"));
  EXPECT_THAT(splits({"training_set/a", "test_set/b"}), ElementsAre("1 from a", "1 from b"));
  EXPECT_THAT(splits({"seg_train/a", "seg_test/b", "seg_pred/c"}), ElementsAre("1 from a", "1 from b"));
  EXPECT_THAT(splits({"TrainImages/a", "val2017/b"}), ElementsAre("1 from a", "1 from b"));
  EXPECT_THAT(splits({"train/a", "test/b", "ground_truth/c"}), ElementsAre("1 from a", "1 from b"));
  EXPECT_THAT(splits({"train/a"}), ElementsAre("1 from a", HasSubstr("no test or validation images, only train")));
  EXPECT_THAT(splits({"val/a", "test/b"}), ElementsAre(HasSubstr("no training images"), "1 from b"));
  EXPECT_THAT(splits({"train/a", "val/b", "valid/c"}), ElementsAre("1 from a", HasSubstr("several folders")));
  EXPECT_THAT(splits({"all/train/a", "all/test/b"}), testing::Each(HasSubstr("all: is divided into the splits")));
  EXPECT_THAT(splits({"car/a", "train/b"}), ElementsAre("2 from car/a", HasSubstr("train is a class or a split")));
  EXPECT_THAT(splits({"bullet_train/a", "test_tube/b"}), testing::Each("2 from bullet_train/a"));
}

TEST(Images, ArraysGiveTheSplitThatIsAskedForOrNameTheDoubt) {
  const auto splits = [](const std::vector<std::string>& names) { return splits_of(names, idx({1, 1, 1}, "a")); };
  EXPECT_THAT(splits({"x_train", "x_val"}), ElementsAre("1 from x_train[0]", "1 from x_val[0]"));
  EXPECT_THAT(splits({"Xtrain", "Xtest", "Ytrain"}), ElementsAre("1 from Xtrain[0]", "1 from Xtest[0]"));
  EXPECT_THAT(splits({"trainX", "XValid"}), ElementsAre("1 from trainX[0]", "1 from XValid[0]"));
  EXPECT_THAT(splits({"x_train"}), ElementsAre("1 from x_train[0]", HasSubstr("no test or validation images")));
  EXPECT_THAT(splits({"t10k-images"}), testing::Each("1 from t10k-images[0]"));
  EXPECT_THAT(splits({"x", "x_test"}), ElementsAre(HasSubstr("leave open"), "1 from x_test[0]"));
  EXPECT_THAT(splits({"imgstrain", "imgstest"}), testing::Each(HasSubstr("leave open")));
  EXPECT_THAT(splits({"latest", "values"}), testing::Each("2 from latest[0]"));
}

TEST(Images, IdentifiersAreNoLabelsAndRecordsAreLeftOut) {
  EXPECT_THAT(open_images(fixture("other/one-hot.npz")).labels().to_vector(), ElementsAre(2, 0));
  EXPECT_THAT(error_of([] { open_images(fixture("other/text-labels.npz")).labels(); }),
              HasSubstr("text-labels.npz:labels holds neither whole numbers nor one-hot rows"));
  const Scratch scratch;
  scratch.write("images", idx({2, 1, 1}, "ab"));
  scratch.write("image_ids", idx({2}, "\7\10"));
  scratch.write("captions", npy("<U1", "2, 1, 1", "a___b___"));
  EXPECT_FALSE(open_images(scratch.folder).has_labels());
  scratch.write("class_ids", idx({2}, "\1\2"));
  EXPECT_THAT(open_images(scratch.folder).labels().to_vector(), ElementsAre(1, 2));
}

TEST(Images, NoClassIsLostToItsFormat) {
  const Scratch scratch;
  scratch.write("a/1.webp", contents(fixture("colour/lossless.webp")));
  scratch.write("b/1.tif", contents(fixture("colour/palette.tiff")));
  scratch.write("d/1.png", contents(fixture("colour/plain.png")));
  scratch.write("notes/readme.txt", "no class");
  EXPECT_THAT(open_images(scratch.folder).class_names(), ElementsAre("a", "b", "d"));
  scratch.write("c/1.gif", "GIF89a and so on");
  EXPECT_THAT(error_of([&] { open_images(scratch.folder); }),
              HasSubstr("would lose a class, and renumber the later ones: c/1.gif"));
}

TEST(Images, ArraysArePairedWithTheirLabels) {
  EXPECT_THAT(open_images(fixture("colour/deflated.npz")).labels().to_vector(), ElementsAre(7, 3));
  EXPECT_THAT(open_images(fixture("grey/zip64.npz")).labels().to_vector(), ElementsAre(4, 9));
  EXPECT_THAT(open_images(fixture("grey/zip64.npz"), {.split = Split::test}).labels().to_vector(), ElementsAre(1));
  EXPECT_FALSE(open_images(fixture("grey/stored.npz")).has_labels());

  const Scratch shards;
  shards.write("a-images", idx({2, 1, 1}, "\1\2"));
  shards.write("a-images.gz", gzip(idx({2, 1, 1}, "\1\2")));
  shards.write("b-images.gz", gzip(idx({2, 1, 1}, "\3\4")));
  shards.write("a-labels.gz", gzip(idx({2}, "\5\6")));
  shards.write("a-masks", idx({2, 1, 1}, "\1\1"));
  shards.write("b-labels", idx({2}, "\7\10"));
  const ImageSet set = open_images(shards.folder, as_bytes);
  EXPECT_THAT(set.images().to_vector(), near({1, 2, 3, 4}));
  EXPECT_THAT(set.labels().to_vector(), ElementsAre(5, 6, 7, 8));
  EXPECT_EQ(set.name(3), "b-images.gz[1]");

  shards.write("b-labels", idx({1}, "\7"));
  EXPECT_THAT(error_of([&] { open_images(shards.folder); }), HasSubstr("b-labels: has 1 labels for the 2 images"));
}

TEST(Images, FashionMnistHasItsKnownTestSplit) {
  const std::optional<ImageSet> set = fashion_mnist(Split::test, as_bytes);
  if (!set) GTEST_SKIP() << "dataset-fashion-mnist is not installed";
  EXPECT_EQ(set->size(), 10'000);
  EXPECT_THAT(set->slice(0, 5).labels().to_vector(), ElementsAre(9, 2, 1, 1, 6));
  const std::vector<double> first = set->slice(0, 1).images().to_vector();
  EXPECT_NEAR(std::accumulate(first.begin(), first.end(), 0.0), 33'456, 0.01);
}

TEST(Images, GeneratedOnesDependOnTheSeedAndTheIndexAlone) {
  const Indices some{7, 3};
  EXPECT_TRUE(same_bits(generated_images(10, 1).images(some), generated_images(99, 1).images(some)));
  EXPECT_FALSE(same_bits(generated_images(10, 1).images(some), generated_images(10, 2).images(some)));
}

TEST(Images, AWrittenGridHoldsItsImagesClippedAndApart) {
  const Scratch scratch;
  const fs::path path = scratch.folder / "grid.png";
  write_png(path, from_values({-2, -0.6, 7}, {3, 1, 1, 1}), {.range = {-1, 1}, .gap = 1});
  EXPECT_THAT(open_images(path, as_bytes).images().to_vector(), near({0, 128, 51, 128, 128, 128, 255, 128, 128}));
  write_png(path, pattern(1, 3));
  EXPECT_TRUE(same_bits(open_images(path).images(), pattern(1, 3)));
  EXPECT_THAT(error_of([&] { write_png(path, zeros({4, 4})); }), HasSubstr("not from [4, 4]"));
}

}  // namespace
}  // namespace lockstep
