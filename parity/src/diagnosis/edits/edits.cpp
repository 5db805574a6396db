#include "diagnosis/edits/edits.hpp"

#include <algorithm>

#include "lockstep/detail/context.hpp"

namespace lockstep::parity::script {
namespace {

namespace fs = std::filesystem;

/// Files with other names are tried against each other only if there are few.
constexpr std::size_t most_unnamed = 8;

bool is_installed(const fs::path& file) {
  return std::ranges::any_of(file, [](const fs::path& part) {
    return part == "site-packages" || part == "dist-packages" || part.native().starts_with("python3.");
  });
}

/// Whether the text gives the name its meaning, for other lines to rely on.
bool defines(std::string_view text, std::string_view name) {
  for (const std::string_view line : split_lines(text)) {
    const std::set<std::string_view> before = names_in(line.substr(0, line.find(" = ")));
    const bool declares = std::ranges::any_of(std::array{"def", "class", "import", "for", "as"},
                                              [&](std::string_view word) { return before.contains(word); });
    if (before.contains(name) && (declares || line.find(" = ") != std::string_view::npos)) return true;
  }
  return false;
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char letter) { return std::isspace(static_cast<unsigned char>(letter)) != 0; });
  return text;
}

void apply_word(std::vector<CommandArgument>& words, const std::string& name, const std::string& text) {
  const auto own = std::ranges::find(words, name, &CommandArgument::name);
  if (own == words.end()) return words.push_back({name, text});
  own->text = text;
}

}  // namespace

std::set<std::string_view> names_in(std::string_view text) {
  const auto in_name = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
  };
  std::set<std::string_view> names;
  for (const auto* first = text.begin(); (first = std::find_if(first, text.end(), in_name)) != text.end();) {
    const auto* last = std::find_if_not(first, text.end(), in_name);
    if (std::isdigit(static_cast<unsigned char>(*first)) == 0) names.emplace(first, last);
    first = last;
  }
  return names;
}

Edits::Edits(const Both<const Version*>& versions, const Both<Paths>& read, bool with_arguments) : versions_(versions) {
  Both<Paths> own;
  Both<fs::path> scripts;
  for (const Which side : both_sides) {
    std::ranges::remove_copy_if(read[side], std::inserter(own[side], own[side].end()), is_installed);
    if (!versions[side]->command.script_file.empty())
      scripts[side] = weakly_canonical(versions[side]->folder() / versions[side]->command.script_file);
    own[side].erase(scripts[side]);
  }
  if (!scripts.left.empty() && !scripts.right.empty() && !add_file(scripts, true)) return;
  pair_files(std::move(own));
  add_words(EditKind::variable, {&versions.left->command.variables, &versions.right->command.variables});
  if (with_arguments)
    add_words(EditKind::argument, {&versions.left->command.arguments, &versions.right->command.arguments});
}

bool Edits::add_file(const Both<fs::path>& paths, bool must_be_related) {
  Both<std::optional<std::string>> texts{versions_.left->read(paths.left), versions_.right->read(paths.right)};
  if (!texts.left || !texts.right) return false;
  if (texts.left == texts.right) return true;
  if (texts.left->find('\0') != std::string::npos || texts.right->find('\0') != std::string::npos) return false;
  FilePair& file = files_.emplace_back(FilePair{paths, {std::move(*texts.left), std::move(*texts.right)}});
  file.lines = {split_lines(file.texts.left), split_lines(file.texts.right)};
  const bool is_related = are_related(file.lines);
  if (!is_related && must_be_related) {
    files_.pop_back();
    return false;
  }
  const Hunk whole{{0, file.lines.left.size()}, {0, file.lines.right.size()}};
  for (const Hunk& hunk : is_related ? hunks_between(file.lines) : std::vector{whole}) {
    const std::size_t first = edits_.size();
    for (const Hunk& part : is_related ? parts_of(hunk, file.lines) : std::vector{whole}) {
      SourceEdit shown;
      for (const Which side : both_sides) {
        shown.texts[side] = text_of(file.lines[side], part[side]);
        shown.sources[side] = {detail::intern(shown_name(paths[side])), static_cast<int>(part[side].first) + 1};
        shown.counts[side] = static_cast<int>(part[side].count);
      }
      edits_.push_back({std::move(shown), &file, part, first});
    }
  }
  return true;
}

/// By their places below the sides' folders or scripts, then by their names, then by their texts.
void Edits::pair_files(Both<Paths> read) {
  const auto root = [&](Which side, bool of_script) {
    const Version& version = *versions_[side];
    return of_script ? weakly_canonical(version.folder() / version.command.script_file).parent_path()
                     : version.folder();
  };
  for (const bool of_script : {true, false}) {
    if (of_script && (versions_.left->command.script_file.empty() || versions_.right->command.script_file.empty()))
      continue;
    std::erase_if(read.left, [&](const fs::path& ours) {
      const fs::path place = ours.lexically_relative(root(Which::left, of_script));
      const fs::path theirs = root(Which::right, of_script) / place;
      if (*place.begin() == "..") return false;
      if (read.right.contains(theirs)) {
        add_file({ours, theirs}, false);
        return read.right.erase(theirs) > 0;
      }
      const std::optional<std::string> text = versions_.right->read(theirs) ? std::nullopt : versions_.left->read(ours);
      if (text && text->find('\0') == std::string::npos) lacking_.emplace(theirs, *text);
      return false;
    });
  }
  std::erase_if(read.left, [&](const fs::path& ours) {
    const bool is_common = read.right.erase(ours) > 0;
    // A revision may have another text for a file above the side's folder too.
    if (is_common && (versions_.left->files.contains(ours) || versions_.right->files.contains(ours)))
      add_file({ours, ours}, false);
    return is_common;
  });
  for (const bool by_name : {true, false}) {
    if (!by_name && std::max(read.left.size(), read.right.size()) > most_unnamed) break;
    std::erase_if(read.left, [&](const fs::path& ours) {
      const auto theirs = std::ranges::find_if(read.right, [&](const fs::path& other) {
        return (by_name ? other.filename() == ours.filename() : other.extension() == ours.extension()) &&
               add_file({ours, other}, true);
      });
      return theirs != read.right.end() && (read.right.erase(theirs), true);
    });
  }
}

/// An argument that names each side's own configuration says less than the lines in which those differ.
bool Edits::only_names_paired_files(const Both<std::string>& texts) const {
  return std::ranges::any_of(files_, [&](const FilePair& file) {
    return file.paths.left != file.paths.right && std::ranges::all_of(both_sides, [&](Which side) {
             const std::vector<std::string> words = words_of(texts[side]);
             const std::string value = words.empty() ? "" : words.back().substr(words.back().find('=') + 1);
             std::error_code error;
             return weakly_canonical(versions_[side]->folder() / value, error) == file.paths[side];
           });
  });
}

void Edits::add_words(EditKind kind, const Both<const std::vector<CommandArgument>*>& words) {
  std::map<std::string, Both<std::string>> texts;
  std::vector<std::string> names;
  for (const Which side : both_sides) {
    for (const CommandArgument& word : *words[side]) {
      if (!texts.contains(word.name)) names.push_back(word.name);
      texts[word.name][side] = word.text;
    }
  }
  for (const std::string& name : names) {
    if (words_of(texts[name].left) != words_of(texts[name].right) && !only_names_paired_files(texts[name]))
      edits_.push_back({.shown = {.kind = kind, .texts = texts[name]}, .hunk = edits_.size(), .name = name});
  }
}

void Edits::join_moved_lines(Partition& partition) const {
  Both<std::multimap<std::string, std::size_t>> lines;
  for (std::size_t number = 0; number < size(); ++number) {
    for (const Which side : both_sides) {
      if (edits_[number].file == nullptr) continue;
      for (const std::string_view line : split_lines((*this)[number].texts[side])) {
        // A line that moves often gets another comment too.
        std::string code = without_spaces(std::string(line.substr(0, line.find('#'))));
        if (!code.empty()) lines[side].emplace(std::move(code), number);
      }
    }
  }
  for (const auto& [text, number] : lines.left) {
    if (lines.left.count(text) == 1 && lines.right.count(text) == 1)
      partition.join(number, lines.right.find(text)->second);
  }
}

/// A name that only one version has cannot be used without the line that defines it.
void Edits::join_by_names(Partition& partition) const {
  for (const FilePair& file : files_) {
    for (const Which side : both_sides) {
      const std::set<std::string_view> others = names_in(file.texts[opposite(side)]);
      std::map<std::string_view, std::vector<std::size_t>> users;
      for (std::size_t number = 0; number < size(); ++number) {
        if (edits_[number].file != &file) continue;
        for (const std::string_view name : names_in((*this)[number].texts[side])) {
          if (!others.contains(name)) users[name].push_back(number);
        }
      }
      for (const auto& [name, numbers] : users) {
        const auto is_definition = [&, key = name](std::size_t number) {
          return defines((*this)[number].texts[side], key);
        };
        if (std::ranges::none_of(numbers, is_definition)) continue;
        for (const std::size_t number : numbers) partition.join(numbers.front(), number);
      }
    }
  }
}

Groupings Edits::groupings() const {
  Partition partition(size());
  Groupings groupings(3);
  join_moved_lines(partition);
  groupings[2] = partition.sets();
  for (std::size_t number = 0; number < size(); ++number) partition.join(number, edits_[number].hunk);
  groupings[1] = partition.sets();
  join_by_names(partition);
  groupings[0] = partition.sets();
  return groupings;
}

Version Edits::applied(const EditSet& numbers) const {
  Version version = *versions_.right;
  std::map<const FilePair*, std::vector<Hunk>> hunks;
  for (const std::size_t number : numbers) {
    const Entry& edit = edits_[number];
    if (edit.file != nullptr) {
      hunks[edit.file].push_back(edit.lines);
    } else {
      const bool is_variable = edit.shown.kind == EditKind::variable;
      apply_word(is_variable ? version.command.variables : version.command.arguments, edit.name, edit.shown.texts.left);
    }
  }
  for (const auto& [path, text] : lacking_) version.files[path] = text;
  for (const auto& [file, own] : hunks) version.files[file->paths.right] = with_left_lines(file->lines, own);
  return version;
}

std::string Edits::patch(const EditSet& numbers, const Paths& read) const {
  std::string patch;
  for (const auto& [path, text] : applied(numbers).files) {
    if (!text || (lacking_.contains(path) && !read.contains(path))) continue;
    patch += unified_diff(path.lexically_relative(versions_.right->folder()), versions_.right->read(path), *text);
  }
  return patch;
}

}  // namespace lockstep::parity::script
