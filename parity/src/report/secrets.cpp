#include "report/secrets.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <mutex>
#include <ranges>

#include "lockstep/detail/text.hpp"
#include "report/secret_names.hpp"

namespace lockstep::parity {
namespace {

constexpr std::string_view mask = "***";
constexpr std::size_t nowhere = std::string_view::npos;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_quote(char letter) { return letter == '"' || letter == '\''; }
bool is_in_word(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }
bool is_capitals(std::string_view name) {
  return std::ranges::none_of(name, [](char letter) { return letter >= 'a' && letter <= 'z'; });
}

struct Found {
  /// Part of the text that was searched.
  std::string_view value;
  Secrecy secrecy;
};

/// Finds the values that follow secret names.
class SecretSearch {
 public:
  SecretSearch(std::string_view text, Syntax syntax) : text_(text), syntax_(syntax) {
    for (std::size_t start = 0; start < text_.size(); start = std::max(at_, start + 1)) {
      for (at_ = start; is_in_word(next()) || next() == '-';) ++at_;
      name_ = text_.substr(start, at_ - start);
      secrecy_ = secrecy_of(name_);
      if (secrecy_ != Secrecy::harmless) read_after_name(start);
    }
  }

  const std::vector<Found>& found() const { return found_; }

 private:
  char next(std::size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }
  void skip(std::string_view letters) { at_ = std::min(text_.find_first_not_of(letters, at_), text_.size()); }
  std::string_view line_before(std::size_t place) const {
    const std::string_view near = text_.substr(0, place).substr(place - std::min<std::size_t>(place, 400));
    return near.substr(near.rfind('\n') + 1);
  }

  void read_after_name(std::size_t start) {
    const bool is_flag = name_.starts_with('-') && (start == 0 || text_[start - 1] != ')');
    const bool is_quoted = start > 0 && is_quote(next()) && text_[start - 1] == next();
    // Inside a string, as of a command for the shell, code has words too.
    const bool takes_words = syntax_ == Syntax::words || ((is_flag || is_capitals(name_)) && !is_quoted &&
                                                          std::ranges::count_if(line_before(start), is_quote) % 2 == 1);
    if (is_quoted) ++at_;
    skip(is_quoted ? "] \t" : " \t");
    if (next() == '=' || next() == ':') return read_assigned(takes_words);
    if (is_quoted && next() == ',' && (is_flag || is_capitals(name_))) return read_arguments();
    if (is_flag && !is_quoted && takes_words && next() != '-' && !read_literal()) read_word();
  }

  void read_assigned(bool takes_words) {
    const bool is_colon = next() == ':';
    const bool compares = next(1) == '=' && !is_colon;
    if (compares && secrecy_ != Secrecy::certain) return;
    const bool is_tight = text_[at_ - 1] != ' ';
    at_ += compares ? 2 : 1;
    // `TOKEN= command` sets an empty one.
    if (syntax_ == Syntax::words && !is_colon && is_tight && next() == ' ') return;
    skip(" \t");
    if (is_colon && syntax_ == Syntax::code) skip_annotation();
    if (next() == '(' && syntax_ == Syntax::code) skip("( \t\r\n");
    if (takes_words && !read_literal() && (!is_colon || secrecy_ == Secrecy::certain)) read_word();
    if (takes_words) return;
    if (secrecy_ != Secrecy::certain) {
      read_literal();
    } else if (is_digit(next())) {
      read_word();
    } else {
      read_expression();
    }
  }

  void skip_annotation() {
    std::size_t end = at_;
    while (end < text_.size() && (is_in_word(text_[end]) || std::string_view(" .[]|").find(text_[end]) != nowhere))
      ++end;
    if (end == at_ || !text_.substr(end).starts_with('=')) return;
    at_ = end + 1;
    skip(" \t");
  }

  /// Every literal in it but the names of variables, as in `getenv("API_KEY") or "abc"`.
  void read_expression() {
    for (int depth = 0; at_ < text_.size();) {
      if (read_literal()) {
        if (!found_.empty() && secrecy_of(found_.back().value) != Secrecy::harmless && depth > 0 &&
            is_capitals(found_.back().value) && std::ranges::none_of(found_.back().value, is_digit))
          found_.pop_back();
        continue;
      }
      const char letter = next();
      depth += static_cast<int>(letter == '(' || letter == '[') - static_cast<int>(letter == ')' || letter == ']');
      if (depth < 0 || letter == '#' || (depth == 0 && (letter == ',' || letter == '\n' || letter == ';'))) return;
      ++at_;
    }
  }

  /// As in `getenv("API_KEY", "abc")`, `["--key", "abc"]` and `add_argument("--key", type=str, default="abc")`.
  void read_arguments() {
    skip(", \t\r\n");
    if (next(1) != '-' && read_literal()) return;
    constexpr std::string_view label = "default=";
    const std::size_t place = text_.substr(at_, text_.find(')', at_) - at_).find(label);
    if (place == nowhere) return;
    at_ += place + label.size();
    read_expression();
  }

  bool read_literal() {
    std::size_t prefix = 0;
    while (prefix < 2 && std::string_view("rbfu").find(next(prefix)) != nowhere) ++prefix;
    if (!is_quote(next(prefix))) return false;
    at_ += prefix;
    const std::string_view quote = text_.substr(at_, next(1) == next() && next(2) == next() ? 3 : 1);
    const std::size_t start = at_ += quote.size();
    while (at_ < text_.size() && !text_.substr(at_).starts_with(quote) && (quote.size() > 1 || next() != '\n'))
      at_ = std::min(at_ + (next() == '\\' ? 2 : 1), text_.size());
    add(start);
    at_ = std::min(at_ + quote.size(), text_.size());
    return true;
  }

  void read_word() {
    const std::size_t start = at_;
    const std::string_view ends = syntax_ == Syntax::code ? " \t\r\n\"',)" : " \t\r\n\"'";
    while (at_ < text_.size() && ends.find(next()) == nowhere)
      at_ = std::min(at_ + (next() == '\\' ? 2 : 1), text_.size());
    while (at_ > start && std::string_view(";,").find(text_[at_ - 1]) != nowhere) --at_;
    add(start);
  }

  void add(std::size_t start) {
    const std::string_view value = text_.substr(start, at_ - start);
    if (is_secret(secrecy_, value) && value != mask) found_.push_back({value, secrecy_});
  }

  std::string_view text_;
  Syntax syntax_;
  std::size_t at_ = 0;
  std::string_view name_;
  Secrecy secrecy_ = Secrecy::harmless;
  std::vector<Found> found_;
};

class NotedSecrets {
 public:
  /// Masking a short or everyday word wherever it occurs would make a report unreadable.
  void add(const Found& secret, Syntax syntax) {
    const bool is_certain = secret.secrecy == Secrecy::certain;
    const bool is_unusual = std::ranges::any_of(secret.value, is_digit) || secret.value.size() >= 20;
    if (secret.value.size() < (is_certain ? 4 : 6) || (syntax == Syntax::code && !is_certain && !is_unusual)) return;
    const std::scoped_lock lock(mutex_);
    values_.emplace(secret.value);
  }

  std::string remove_from(std::string text) {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      std::string_view value = *entry;
      const Secrecy secrecy = secrecy_of(detail::take_until(value, '='));
      if (is_secret(secrecy, value)) add({value, secrecy}, Syntax::words);
    }
    const std::scoped_lock lock(mutex_);
    for (const std::string& value : values_) {
      for (std::size_t at = 0; (at = text.find(value, at)) != nowhere; ++at) {
        const bool is_in_a_word = (at > 0 && is_in_word(text[at - 1])) || is_in_word(text[at + value.size()]);
        if (value.size() >= 8 || !is_in_a_word) text.replace(at, value.size(), mask_for(value));
      }
    }
    return text;
  }

  static std::string mask_for(std::string_view value) {
    return std::string(mask) + std::string(std::ranges::count(value, '\n'), '\n');
  }

 private:
  /// One secret may be the start of another.
  struct LongestFirst {
    bool operator()(const std::string& one, const std::string& other) const {
      return one.size() != other.size() ? one.size() > other.size() : one < other;
    }
  };

  std::mutex mutex_;
  std::set<std::string, LongestFirst> values_;
};

NotedSecrets& noted_secrets() {
  static NotedSecrets secrets;
  return secrets;
}

}  // namespace

void note_secrets(std::string_view text, Syntax syntax) {
  const SecretSearch search(text, syntax);
  for (const Found& secret : search.found()) noted_secrets().add(secret, syntax);
}

void note_secrets_in(const std::set<std::filesystem::path>& files) {
  // Beyond these it is a data set.
  constexpr std::uintmax_t largest_file = 1 << 18;
  constexpr int most_configurations = 200;
  static const std::set<std::string> configurations{".env", ".sh", ".yaml", ".yml", ".toml", ".json", ".cfg", ".ini"};
  int count = 0;
  for (const std::filesystem::path& file : files) {
    const bool is_code = file.extension() == ".py" || file.extension() == ".PY";
    const bool is_configuration = configurations.contains(file.extension()) || file.filename() == ".env";
    if ((!is_code && !is_configuration) || file.native().find("/lib/python") != nowhere) continue;
    std::error_code error;
    if ((is_configuration && ++count > most_configurations) || file_size(file, error) > largest_file) continue;
    std::string whole;
    std::getline(std::ifstream(file), whole, '\0');
    const SecretSearch search(whole, is_code ? Syntax::code : Syntax::words);
    for (const Found& secret : search.found()) noted_secrets().add(secret, Syntax::code);
  }
}

std::string without_secrets(std::string_view text, Syntax syntax) {
  std::string result;
  std::size_t done = 0;
  const SecretSearch search(text, syntax);
  for (const Found& secret : search.found()) {
    noted_secrets().add(secret, Syntax::code);
    const std::size_t start = secret.value.data() - text.data();
    result.append(text, done, start - done).append(NotedSecrets::mask_for(secret.value));
    done = start + secret.value.size();
  }
  return without_noted_secrets(result.append(text, done));
}

std::string without_noted_secrets(std::string text) { return noted_secrets().remove_from(std::move(text)); }

Report without_secrets(Report report) {
  std::vector<std::string*> texts{&report.scenario, &report.data, &report.left.description, &report.right.description};
  for (Cause& cause : report.causes) {
    for (std::string* value : {&cause.left, &cause.right}) {
      const std::string name = cause.subject + '=';
      note_secrets(name + *value, Syntax::words);
      *value = without_secrets(name + *value, Syntax::words);
      if (value->starts_with(name)) value->erase(0, name.size());
    }
    for (CauseEdit& edit : cause.edits) {
      for (const auto& [side, place] : {std::pair(&edit.left, edit.left_source), {&edit.right, edit.right_source}})
        *side = without_secrets(*side, place.find(".py:") == nowhere ? Syntax::words : Syntax::code);
    }
    texts.insert(texts.end(), {&cause.subject, &cause.advice});
  }
  for (HealthFinding& finding : report.health) texts.push_back(&finding.detail);
  for (std::string& note : report.notes) texts.push_back(&note);
  for (std::string* each : texts) *each = without_secrets(*each, Syntax::words);
  return report;
}

}  // namespace lockstep::parity
