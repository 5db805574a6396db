#include <algorithm>
#include <array>
#include <set>

#include "array_images.hpp"
#include "io/mapped_file.hpp"
#include "lockstep/detail/log.hpp"
#include "names.hpp"

namespace lockstep {
namespace io {
namespace {

namespace fs = std::filesystem;

/// Each stays mapped, and a process has some 65,000 mappings.
constexpr std::size_t max_arrays = 4096;

bool is_hidden(const fs::path& path) {
  return path.filename().native().starts_with('.') || path.filename() == "__MACOSX";
}

bool has_ending(const fs::path& path, std::initializer_list<std::string_view> endings) {
  const std::string name = lower_case(path.filename().native());
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

bool is_named_as_data(const fs::path& path) {
  return has_ending(path,
                    {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".npy", ".npz", "-ubyte", "-ubyte.gz"});
}

bool is_named_as_other_picture(const fs::path& path) {
  return has_ending(path, {".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2", ".jxl", ".tga",
                           ".exr", ".dcm"});
}

/// In the order of their names' bytes, which is the same on every file system.
std::vector<fs::directory_entry> entries_of(const fs::path& folder) {
  std::vector<fs::directory_entry> entries{fs::directory_iterator(folder), fs::directory_iterator()};
  std::ranges::sort(entries, {}, [](const fs::directory_entry& entry) -> auto& { return entry.path().native(); });
  return entries;
}

/// Such as "train", "Test Images" or "val2017", where "bullet_train" and "test_tube" are classes.
bool is_named_for_split_alone(const std::string& name) {
  constexpr std::array<std::string_view, 8> fillers{"set",   "split",  "data", "dataset",
                                                    "image", "images", "img",  "imgs"};
  return split_in_name(name) && std::ranges::all_of(words_besides_split(name), [&](const std::string& word) {
           return std::ranges::count(fillers, word) > 0;
         });
}

std::vector<std::string> subfolder_names(const std::vector<fs::directory_entry>& entries) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : entries) {
    std::error_code unreadable;
    if (!is_hidden(entry) && entry.is_directory(unreadable)) names.push_back(entry.path().filename().native());
  }
  return names;
}

/// The subfolders that are splits and no classes: those whose names differ in the split alone, or all there are.
std::vector<std::string> split_folders(std::vector<std::string> names) {
  if (std::ranges::all_of(names, is_named_for_split_alone)) return names;
  std::erase_if(names, [](const std::string& name) { return !split_in_name(name); });
  std::vector<std::string> paired;
  std::ranges::copy_if(names, std::back_inserter(paired), [&](const std::string& name) {
    return std::ranges::any_of(names, [&](const std::string& other) {
      return split_in_name(name) != split_in_name(other) &&
             (words_besides_split(name) == words_besides_split(other) ||
              (is_named_for_split_alone(name) && is_named_for_split_alone(other)));
    });
  });
  return paired;
}

fs::path folder_of_split(const fs::path& folder, Split wanted) {
  const std::vector<std::string> subfolders = subfolder_names(entries_of(folder));
  std::vector<std::string> names = split_folders(subfolders);
  const std::string own = fs::canonical(folder).filename().native();
  if (names.empty() && wanted == Split::test && split_in_name(own).value_or(NamedSplit::train) == NamedSplit::train) {
    for (const std::string& name : subfolders) {
      if (is_named_for_split_alone(name))
        refuse("leaves open whether ", printable(name), " is a class or a split; open the folder of the test images");
    }
    if (is_named_for_split_alone(own)) refuse("is named for training images, but the test split is asked for");
  }
  if (names.empty()) return folder;
  std::vector<NamedSplit> present;
  present.reserve(names.size());
  for (const std::string& name : names) present.push_back(*split_in_name(name));
  const NamedSplit chosen = choose_split(present, wanted, names);
  std::erase_if(names, [&](const std::string& name) { return split_in_name(name) != chosen; });
  if (names.size() > 1)
    refuse("has several folders for one split: ", printable(detail::list_some(names)), "; open one of them");
  return folder / names.front();
}

/// Sorts files into pictures, arrays and others by their content.
class FileScan {
 public:
  FileScan(fs::path root, FormChooser& form) : root_(std::move(root)), form_(form) {}

  /// Relative to the root.
  std::vector<std::string> pictures;
  std::vector<FoundArray> arrays;
  std::int64_t skipped = 0;
  /// Why the first damaged array or archive is unreadable. Among pictures it is only skipped.
  std::string damage;
  /// A file of the first subfolder whose images all have formats that are not read, if there is one.
  fs::path lost_class;

  /// False if the content is of no known format.
  bool add_file(const fs::path& path) {
    const SharedBytes file = about(path.native(), [&] { return map_file(path); });
    if (!file.bytes.empty() && !is_picture(file.bytes)) return add_arrays(path, file);
    pictures.push_back(path.lexically_relative(root_).native());
    about(path.native(), [&] { form_.add(pictures.back(), measure_picture(file.bytes)); });
    return true;
  }

  void add_folder(const fs::path& folder) {
    // Links may lead to a folder twice, or in a circle.
    if (!visited_.insert(fs::canonical(folder)).second) return;
    const std::vector<fs::directory_entry> entries = entries_of(folder);
    if (const std::vector<std::string> splits = split_folders(subfolder_names(entries)); splits.size() > 1) {
      refuse(printable(folder.native(), longest_path), ": is divided into the splits ",
             printable(detail::list_some(splits)),
             ", which would be mixed; open this folder, or put the splits at the top");
    }
    for (const fs::directory_entry& entry : entries) {
      std::error_code unreadable;
      if (!is_hidden(entry) && entry.is_directory(unreadable)) {
        const std::size_t before = pictures.size();
        if (folder == root_) unread_.clear();
        add_folder(entry);
        if (folder == root_ && pictures.size() == before && lost_class.empty()) lost_class = unread_;
      } else if (is_hidden(entry) || !add_if_known(entry)) {
        ++skipped;
      }
    }
  }

 private:
  bool add_arrays(const fs::path& path, const SharedBytes& file) {
    const std::size_t before = arrays.size();
    try {
      about(path.native(), [&] {
        for (StoredArray& stored : find_arrays(file)) {
          if (arrays.size() == max_arrays) refuse("goes beyond the limit of ", max_arrays, " arrays in a set");
          arrays.push_back({path, std::move(stored)});
        }
      });
    } catch (const Error& error) {
      if (damage.empty()) damage = error.what();
      ++skipped;
      return true;
    }
    return arrays.size() > before;
  }

  /// The name matters only for a file whose content says nothing: an empty "7.png" is a lost image, not a file to skip.
  bool add_if_known(const fs::directory_entry& entry) {
    std::error_code unreadable;
    const bool has_content = entry.is_regular_file(unreadable) && entry.file_size(unreadable) > 0;
    if ((has_content || is_named_as_data(entry)) && add_file(entry)) return true;
    if (!is_named_as_data(entry) && !is_named_as_other_picture(entry)) return false;
    unread_ = entry;
    detail::log_warning(text(printable(entry.path().native(), longest_path), ": skipped, as it has no known format"));
    return false;
  }

  fs::path root_;
  FormChooser& form_;
  std::set<fs::path> visited_;
  /// The latest file that is named like an image and has no known format.
  fs::path unread_;
};

/// Each subfolder is a class. The names are in order, so a class's images follow each other.
void label_by_folder(const std::vector<std::string>& names, detail::ImageCollection& collection) {
  std::vector<std::string> classes;
  for (const std::string& name : names) {
    const std::size_t slash = name.find('/');
    if (slash == std::string::npos) {
      collection.why_unlabelled = text(printable(name), " is not in a class's folder");
      return;
    }
    if (classes.empty() || classes.back() != name.substr(0, slash)) classes.push_back(name.substr(0, slash));
    collection.labels.push_back(std::ssize(classes) - 1);
  }
  collection.class_names = std::move(classes);
}

detail::ImageCollection collect_pictures(const fs::path& root, std::vector<std::string> found) {
  const auto names = std::make_shared<const std::vector<std::string>>(std::move(found));
  detail::ImageCollection collection{.count = std::ssize(*names)};
  // The working directory may change while the set is in use.
  collection.picture = [folder = fs::absolute(root), names](std::int64_t index) {
    const fs::path path = folder / (*names)[index];
    return about(path.native(), [&] { return decode_picture(map_file(path).bytes); });
  };
  collection.name = [names](std::int64_t index) { return (*names)[index]; };
  label_by_folder(*names, collection);
  return collection;
}

detail::ImageCollection collect(const fs::path& path, const ImageOptions& options, FormChooser& form) {
  const auto fail = [&](const auto&... cause) { refuse(printable(path.native(), longest_path), ": ", cause...); };
  const bool is_folder = fs::is_directory(path);
  const fs::path start = is_folder ? about(path.native(), [&] { return folder_of_split(path, options.split); }) : path;
  const fs::path root = is_folder ? start : path.parent_path();
  FileScan scan(root, form);
  if (is_folder) {
    scan.add_folder(start);
  } else if (!scan.add_file(path)) {
    fail("has no known format: not IDX, .npy, .npz, PNG, JPEG, WebP, TIFF or BMP");
  }
  if (scan.pictures.empty() && !scan.damage.empty()) refuse(scan.damage);
  if (scan.pictures.empty() && scan.arrays.empty()) {
    fail("holds no images; ", scan.skipped, " files were skipped");
  }

  detail::ImageCollection collection;
  if (scan.pictures.empty()) {
    collection = collect_arrays(path, std::move(scan.arrays), options, form);
  } else if (const auto array = std::ranges::find_if(scan.arrays, holds_images); array != scan.arrays.end()) {
    fail("holds both image files, such as ", printable(scan.pictures.front()), ", and arrays of images, such as ",
         printable(array->name()), "; keep them in separate folders");
  } else if (!scan.lost_class.empty()) {
    fail("would lose a class, and renumber the later ones: ",
         printable(scan.lost_class.lexically_relative(root).native()),
         " and all images beside it have no known format; convert or remove them");
  } else {
    scan.skipped += std::ssize(scan.arrays);
    collection = collect_pictures(root.empty() ? "." : root, std::move(scan.pictures));
  }
  if (collection.count == 0) fail("holds no images");
  collection.description = start.native();
  collection.skipped = scan.skipped;
  return collection;
}

detail::ImageCollection collect_or_refuse(const fs::path& path, const ImageOptions& options, FormChooser& form) {
  try {
    return collect(path, options, form);
  } catch (const fs::filesystem_error& error) {
    const fs::path& culprit = error.path1().empty() ? path : error.path1();
    refuse(printable(culprit.native(), longest_path), ": cannot be read: ", error.code().message());
  }
}

}  // namespace
}  // namespace io

ImageSet open_images(const std::filesystem::path& path, const ImageOptions& options) {
  io::FormChooser form(options);
  return form.finish(io::collect_or_refuse(path, options, form));
}

std::optional<ImageSet> fashion_mnist(Split split, const ImageOptions& options) {
  const std::filesystem::path folder = "/usr/share/datasets/fashion-mnist";
  if (std::error_code unreadable; !std::filesystem::is_directory(folder, unreadable)) return std::nullopt;
  ImageOptions of_split = options;
  of_split.split = split;
  io::FormChooser form(of_split);
  detail::ImageCollection collection = io::collect_or_refuse(folder, of_split, form);
  collection.description = "Fashion-MNIST";
  collection.class_names = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                            "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  return form.finish(std::move(collection));
}

}  // namespace lockstep
