#include "report/secret_names.hpp"

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

namespace lockstep::parity {
namespace {

using WordList = std::initializer_list<std::string_view>;

/// In lower case. A capital after a small letter starts a word.
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words;
  unsigned char before = 0;
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) {
      if (std::isalpha(before) == 0 || (std::islower(before) != 0 && std::isupper(letter) != 0)) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(letter));
    }
    before = letter;
  }
  return words;
}

bool is_among(std::string_view word, WordList words) { return std::ranges::count(words, word) > 0; }

}  // namespace

Secrecy secrecy_of(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  const auto has = [&](WordList wanted) {
    return std::ranges::any_of(words, [&](const std::string& word) { return is_among(word, wanted); });
  };
  const auto has_ending = [&](WordList endings) {
    return std::ranges::any_of(words, [&](const std::string& word) {
      return std::ranges::any_of(endings, [&](std::string_view ending) { return word.ends_with(ending); });
    });
  };
  if (words.empty() || is_among(words.back(), {"file", "path", "dir", "error"})) return Secrecy::harmless;
  if (has_ending({"secret", "secrets", "password", "passwords", "passwd", "passphrase", "apikey"}))
    return Secrecy::certain;
  if (!has_ending({"key", "keys", "token", "tokens"})) return Secrecy::harmless;
  if (has({"api", "access", "auth", "private", "bearer", "hf", "hub", "wandb"})) return Secrecy::certain;
  if (has({"pad", "bos", "eos", "cls", "sep", "unk", "mask", "special", "sort", "metric", "label"}))
    return Secrecy::harmless;
  const bool counts =
      has({"max", "min", "num", "n", "per"}) || !(words.back().ends_with("key") || words.back().ends_with("token"));
  return counts ? Secrecy::unless_count : Secrecy::possible;
}

bool is_secret(Secrecy secrecy, std::string_view value) {
  if (secrecy == Secrecy::harmless || is_among(value, {"", "None", "True", "False", "true", "false"})) return false;
  // A reference to a variable, as in $TOKEN and {token}.
  if (value.size() > 1 && (value.starts_with('$') || (value.starts_with('{') && value.ends_with('}'))) &&
      secrecy_of(value) != Secrecy::harmless)
    return false;
  const bool is_count = value.size() <= 12 && value.find_first_not_of("0123456789.e_-kKMB") == std::string_view::npos;
  return secrecy != Secrecy::unless_count || !is_count;
}

}  // namespace lockstep::parity
