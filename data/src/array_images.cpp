#include "array_images.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "formats/gzip.hpp"
#include "lockstep/detail/log.hpp"
#include "names.hpp"

namespace lockstep::io {
namespace {

using Arrays = std::vector<FoundArray>;

/// The images of one array.
struct Part {
  std::string name;
  /// The number of its first image in the collection.
  std::int64_t start = 0;
  Picture first;
  std::ptrdiff_t image_stride = 0;
};

std::string own_name(const FoundArray& array) {
  return array.stored.member.empty() ? array.file.stem().native() : array.stored.member;
}

std::optional<NamedSplit> split_of(const FoundArray& array) {
  const std::optional<NamedSplit> of_member = split_in_name(array.stored.member);
  return of_member ? of_member : split_in_name(array.file.filename().native());
}

/// Where the names of the images tell splits apart, keeps the wanted one. Labels of another split never stay.
void keep_split(Arrays& arrays, Split wanted) {
  std::vector<NamedSplit> present;
  std::vector<std::string> names;
  std::vector<std::string> unnamed;
  for (const FoundArray& array : arrays) {
    if (!holds_images(array)) continue;
    names.push_back(array.name());
    if (const std::optional<NamedSplit> split = split_of(array)) {
      present.push_back(*split);
    } else {
      unnamed.push_back(lower_case(array.name()));
    }
  }
  const auto any_unnamed_has = [&](std::string_view part) {
    return std::ranges::any_of(unnamed, [&](const std::string& name) { return name.find(part) != std::string::npos; });
  };
  const auto doubt = [&] {
    refuse("its names leave open which images are for training and which for testing: ",
           printable(detail::list_some(names)), "; name them as x_train and x_test");
  };
  if (present.empty() && unnamed.size() > 1 && any_unnamed_has("train") &&
      (any_unnamed_has("test") || any_unnamed_has("val")))
    doubt();
  if (present.empty() && unnamed.size() > 1 && wanted == Split::test)
    detail::log_warning("the arrays " + printable(detail::list_some(names)) +
                        " name no split, so all are taken as test images");
  if (present.empty()) return;
  const NamedSplit chosen = choose_split(present, wanted, names);
  if (wanted == Split::train && chosen != NamedSplit::train && !unnamed.empty()) doubt();
  std::erase_if(arrays, [&](const FoundArray& array) {
    return holds_images(array) ? split_of(array) != chosen : split_of(array).value_or(chosen) != chosen;
  });
}

/// Downloaders leave "x.gz" beside the unpacked "x".
void drop_packed_copies(Arrays& arrays) {
  std::set<std::string> copies;
  for (const FoundArray& array : arrays) copies.insert(array.file.native() + ".gz");
  std::erase_if(arrays, [&](const FoundArray& array) { return copies.contains(array.file.native()); });
}

bool is_named_as_labels(const FoundArray& array) {
  const std::string name = lower_case(own_name(array));
  const auto has = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  return has("label") || has("target") || has("mask") || std::ranges::count(words_of(own_name(array)), "y") > 0;
}

/// Such as "ids", "image_id" or "train_idx", but not "class_ids".
bool is_named_as_identifiers(const FoundArray& array) {
  constexpr std::array<std::string_view, 6> identifiers{"id", "ids", "idx", "index", "indexes", "indices"};
  const std::vector<std::string> words = words_besides_split(own_name(array));
  const auto names_classes = [](const std::string& word) {
    return word.starts_with("class") || word.starts_with("categor");
  };
  return !words.empty() && std::ranges::count(identifiers, words.back()) > 0 &&
         std::ranges::none_of(words, names_classes);
}

/// One value for each image or, with the name of labels, one row. Whether they can be read is for `append_labels`.
bool may_be_labels(const FoundArray& array) {
  const ArrayHeader& header = array.stored.header;
  if (is_named_as_labels(array)) return header.shape.rank() == 1 || header.shape.rank() == 2;
  return header.unsupported.empty() && !is_named_as_identifiers(array) &&
         (header.shape.rank() == 1 || (header.shape.rank() == 2 && header.shape[1] == 1));
}

/// Text and records may have the axes of images too.
void drop_unreadable_images(Arrays& arrays) {
  const auto is_unreadable = [](const FoundArray& array) {
    return holds_images(array) && !array.stored.header.unsupported.empty();
  };
  if (std::ranges::count_if(arrays, is_unreadable) < std::ranges::count_if(arrays, holds_images))
    std::erase_if(arrays, is_unreadable);
}

/// Labels for each pixel have the shape of images, and must not join them.
void drop_label_maps(Arrays& arrays) {
  const auto is_map = [](const FoundArray& array) { return holds_images(array) && is_named_as_labels(array); };
  if (std::ranges::count_if(arrays, is_map) < std::ranges::count_if(arrays, holds_images))
    std::erase_if(arrays, is_map);
}

/// How many letters two names share at their starts and ends. That only one is compressed says nothing.
std::ptrdiff_t likeness(std::string_view left, std::string_view right) {
  for (std::string_view* name : {&left, &right}) name->remove_suffix(name->ends_with(".gz") ? 3 : 0);
  return (std::ranges::mismatch(left, right).in1 - left.begin()) +
         (std::mismatch(left.rbegin(), left.rend(), right.rbegin(), right.rend()).first - left.rbegin());
}

/// The list whose name is most like that of the images; null if there is none, or a tie.
const FoundArray* find_labels(const FoundArray& images, const Arrays& lists) {
  const FoundArray* best = nullptr;
  std::ptrdiff_t best_likeness = -1;
  for (const FoundArray& list : lists) {
    const std::ptrdiff_t found = likeness(images.name(), list.name());
    if (found >= best_likeness) best = found > best_likeness ? &list : nullptr;
    best_likeness = std::max(best_likeness, found);
  }
  return best;
}

/// False if they are neither whole numbers nor one-hot rows.
bool append_labels(const FoundArray& list, std::vector<std::int64_t>& labels) {
  const ArrayHeader& header = list.stored.header;
  if (!header.unsupported.empty()) return false;
  const SharedBytes values = about(list.subject(), list.stored.load);
  const bool rows = header.shape.rank() == 2;
  std::vector<double> row(static_cast<std::size_t>(rows && header.shape[0] > 0 ? header.shape[1] : 1));
  for (std::int64_t image = 0; image < header.shape[0]; ++image) {
    decode<double>(header.encoding, values.bytes.data() + image * header.stride(0), rows ? header.stride(1) : 0, row);
    if (row.size() == 1) {
      if (row[0] != std::trunc(row[0]) || std::abs(row[0]) > 0x1p53) return false;
      labels.push_back(static_cast<std::int64_t>(row[0]));
    } else {
      if (std::ranges::count(row, 1.0) != 1 || std::ranges::count(row, 0.0) != std::ssize(row) - 1) return false;
      labels.push_back(std::ranges::find(row, 1.0) - row.begin());
    }
  }
  return true;
}

/// Returns why there are no labels, or nothing.
std::string read_labels(const Arrays& images, Arrays lists, std::vector<std::int64_t>& labels) {
  const bool named = std::ranges::any_of(lists, is_named_as_labels);
  if (named) std::erase_if(lists, std::not_fn(is_named_as_labels));
  // Text or rows beside plain numbers, as "label_names" beside "labels", say something else.
  const auto is_plain = [](const FoundArray& list) {
    const ArrayHeader& header = list.stored.header;
    return header.unsupported.empty() && header.shape.count() == header.shape[0];
  };
  if (std::ranges::any_of(lists, is_plain)) std::erase_if(lists, std::not_fn(is_plain));
  std::set<const FoundArray*> taken;
  for (const FoundArray& array : images) {
    const FoundArray* const list = find_labels(array, lists);
    const std::int64_t count = array.stored.header.shape[0];
    const bool fits = list != nullptr && list->stored.header.shape[0] == count;
    if (list != nullptr && !fits && named && is_plain(*list) && lists.size() == images.size()) {
      about(list->subject(), [&] {
        refuse("has ", list->stored.header.shape[0], " labels for the ", count, " images of ", printable(array.name()));
      });
    }
    if (!fits || !taken.insert(list).second) return text("no one list of numbers goes with ", printable(array.name()));
    if (!append_labels(*list, labels))
      return text(printable(list->name()), " holds neither whole numbers nor one-hot rows");
  }
  return {};
}

/// The limits hold for all arrays together, or many small bombs would pass for harmless.
void check_total_expansion(const Arrays& arrays) {
  std::uint64_t packed = 0;
  std::uint64_t unpacked = 0;
  for (const FoundArray& array : arrays) {
    const StoredArray& stored = array.stored;
    if (stored.packed_bytes == 0 || !stored.header.unsupported.empty()) continue;
    about(array.subject(), [&] {
      check_expansion(stored.packed_bytes, stored.header.value_bytes());
      check_expansion(packed += stored.packed_bytes, unpacked += stored.header.value_bytes());
    });
  }
}

/// The range that the type alone settles.
std::optional<ValueRange> range_of_type(Scalar scalar) {
  if (scalar == Scalar::boolean) return ValueRange{0, 1};
  return scalar == Scalar::u8 ? std::optional(ValueRange{0, 0xFF}) : std::nullopt;
}

std::vector<Part> load_parts(const std::filesystem::path& path, const Arrays& images, const ImageOptions& options,
                             FormChooser& form) {
  std::vector<Part> parts;
  RangeFinder finder;
  std::int64_t start = 0;
  for (const FoundArray& array : images) {
    const ArrayHeader& header = array.stored.header;
    about(array.subject(), [&] {
      const SharedBytes values = array.stored.load();
      Part part{array.name(), start, image_layout(header), header.stride(0)};
      part.first.owner = values.owner;
      part.first.first = values.bytes.data();
      form.add(part.name, part.first.size);
      if (!options.stored_range && !range_of_type(header.encoding.scalar)) finder.add(header.encoding, values.bytes);
      parts.push_back(std::move(part));
    });
    start += header.shape[0];
  }
  const ValueRange found = about(path.native(), [&] { return finder.range(); });
  for (Part& part : parts) {
    const ValueRange range = options.stored_range.value_or(range_of_type(part.first.encoding.scalar).value_or(found));
    part.first.black = range.black;
    part.first.white = range.white;
    detail::log_info(text(printable(part.name), ": black is ", range.black, " and white is ", range.white));
  }
  return parts;
}

const Part& part_of(const std::vector<Part>& parts, std::int64_t index) {
  return *std::prev(std::ranges::upper_bound(parts, index, {}, &Part::start));
}

}  // namespace

bool holds_images(const FoundArray& array) {
  const int rank = array.stored.header.shape.rank();
  return rank == 3 || rank == 4;
}

detail::ImageCollection collect_arrays(const std::filesystem::path& path, Arrays arrays, const ImageOptions& options,
                                       FormChooser& form) {
  if (std::ranges::none_of(arrays, holds_images)) {
    about(arrays.front().subject(), [&] {
      refuse("has the shape ", arrays.front().stored.header.shape,
             "; images need [images, height, width] or [images, height, width, channels]");
    });
  }
  drop_packed_copies(arrays);
  drop_unreadable_images(arrays);
  drop_label_maps(arrays);
  about(path.native(), [&] { keep_split(arrays, options.split); });
  std::erase_if(arrays, [](const FoundArray& array) { return !holds_images(array) && !may_be_labels(array); });
  check_total_expansion(arrays);
  Arrays images;
  Arrays lists;
  for (FoundArray& array : arrays) (holds_images(array) ? images : lists).push_back(std::move(array));

  const auto parts = std::make_shared<const std::vector<Part>>(load_parts(path, images, options, form));
  detail::ImageCollection collection{.count = parts->back().start + images.back().stored.header.shape[0]};
  collection.why_unlabelled = read_labels(images, std::move(lists), collection.labels);
  collection.picture = [parts](std::int64_t index) {
    const Part& part = part_of(*parts, index);
    Picture picture = part.first;
    picture.first += (index - part.start) * part.image_stride;
    return picture;
  };
  collection.name = [parts](std::int64_t index) {
    const Part& part = part_of(*parts, index);
    return text(part.name, '[', index - part.start, ']');
  };
  return collection;
}

}  // namespace lockstep::io
