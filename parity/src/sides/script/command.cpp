#include "sides/script/command.hpp"

#include <algorithm>
#include <regex>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"

namespace lockstep::parity::script {
namespace {

struct Word {
  std::string_view written;
  std::string meant;
  bool is_operator = false;
};

/// Of a command's or variable's substitution at the start of the text, which is part of one word whatever it holds.
std::size_t substitution_length(std::string_view text) {
  if (text.starts_with('`')) return std::min(text.find('`', 1), text.size() - 1) + 1;
  if (!text.starts_with("$(") && !text.starts_with("${")) return 0;
  const char closing = text[1] == '(' ? ')' : '}';
  std::size_t length = 2;
  for (int depth = 1; length < text.size() && depth > 0; ++length)
    depth += text[length] == text[1] ? 1 : text[length] == closing ? -1 : 0;
  return length;
}

std::vector<Word> split_words(std::string_view text) {
  constexpr std::string_view operators = "|&;<>()\n";
  std::vector<Word> words;
  for (std::size_t at = 0; (at = text.find_first_not_of(" \t", at)) != std::string_view::npos;) {
    const std::size_t start = at;
    Word word;
    char quote = 0;
    for (; at < text.size() && (quote != 0 || (text[at] != ' ' && text[at] != '\t')); ++at) {
      const char letter = text[at];
      const std::size_t length = quote == '\'' ? 0 : substitution_length(text.substr(at));
      const bool is_operator = quote == 0 && length == 0 && operators.find(letter) != std::string_view::npos;
      const bool has_descriptor =
          (letter == '<' || letter == '>') && word.meant.find_first_not_of("0123456789") == std::string::npos;
      if (is_operator && (at == start || has_descriptor)) word.is_operator = true;
      if (is_operator != word.is_operator) break;
      if (length > 0) {
        word.meant += text.substr(at, length);
        at += length - 1;
      } else if (letter == '\\' && quote != '\'' && at + 1 < text.size()) {
        word.meant += text[++at];
      } else if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
        quote = quote == 0 ? letter : '\0';
      } else {
        word.meant += letter;
      }
    }
    word.written = text.substr(start, at - start);
    words.push_back(std::move(word));
  }
  return words;
}

std::string shell_word(std::string_view word) {
  std::string result = "'";
  for (const char letter : word) result += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return result + '\'';
}

bool has_extension(const std::filesystem::path& file, std::string_view wanted) {
  return std::ranges::equal(file.extension().native(), wanted, {}, [](char letter) { return std::tolower(letter); });
}

std::vector<CommandArgument> arguments_of(std::span<const Word> words) {
  static const std::regex flag("--?[A-Za-z].*");
  std::vector<CommandArgument> arguments;
  std::map<std::string, int> counts;
  bool takes_values = false;
  for (const Word& word : words) {
    const bool is_flag = std::regex_match(word.meant, flag);
    const std::size_t equals = word.meant.find('=');
    const bool has_value = takes_values && arguments.back().text.find(' ') != std::string::npos;
    if (takes_values && !is_flag && (equals == std::string::npos || !has_value)) {
      arguments.back().text += detail::text(' ', word.written);
      continue;
    }
    const std::string name = is_flag || equals != std::string::npos ? word.meant.substr(0, equals) : "";
    arguments.push_back({detail::text(name, '#', counts[name]++), std::string(word.written)});
    takes_values = is_flag && equals == std::string::npos;
  }
  return arguments;
}

}  // namespace

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  for (Word& word : split_words(text)) words.push_back(std::move(word.meant));
  return words;
}

std::string Command::text() const {
  std::string line;
  for (const CommandArgument& variable : variables) line += variable.text + ' ';
  line += detail::text(launcher, ' ', script);
  for (const CommandArgument& argument : arguments) line += ' ' + argument.text;
  return detail::text(line, ' ', rest);
}

Command parse_command(const std::string& side, const std::string& python, const std::filesystem::path& folder) {
  static const std::regex assignment("[A-Za-z_][A-Za-z_0-9]*=[\\s\\S]*");
  if (has_extension(side, ".ipynb"))
    throw Error(detail::text(side, " is a notebook: make a script of it with jupyter nbconvert --to script"));
  Command command{.folder = folder};
  std::error_code error;
  // A file's name may have spaces and quotes in it.
  const std::string line =
      has_extension(side, ".py") && is_regular_file(folder / side, error) ? shell_word(side) : side;
  const std::vector<Word> words = split_words(line);
  auto word = words.begin();
  if (words.size() > 3 && words[0].meant == "cd" && (words[2].meant == "&&" || words[2].meant == ";") &&
      words[1].written.find_first_of("$`~*") == std::string_view::npos) {
    command.folder /= words[1].meant;
    word += 3;
  }
  for (; word != words.end() && std::regex_match(std::string(word->written), assignment); ++word)
    command.variables.push_back({word->meant.substr(0, word->meant.find('=')), std::string(word->written)});
  const auto from = [&](auto first) {
    return first == words.end() ? line.size() : first->written.data() - line.data();
  };
  const auto end = std::find_if(word, words.end(), [](const Word& each) { return each.is_operator; });
  auto script = std::find_if(word, end, [](const Word& each) { return has_extension(each.meant, ".py"); });
  if (script != end) command.script_file = script->meant;
  if (script == end) script = std::find_if(word, end, [](const Word& each) { return each.meant == "-m"; });
  const auto arguments = script + std::min<std::ptrdiff_t>(command.script_file.empty() ? 2 : 1, end - script);
  command.launcher =
      script == word && script != end ? shell_word(python) : line.substr(from(word), from(script) - from(word));
  command.script = line.substr(from(script), from(arguments) - from(script));
  command.arguments = arguments_of({arguments, end});
  command.rest = line.substr(from(end));
  return command;
}

}  // namespace lockstep::parity::script
