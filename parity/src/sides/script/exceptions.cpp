#include "sides/script/exceptions.hpp"

#include <algorithm>
#include <fstream>

namespace lockstep::parity::script {

std::vector<Exceptions::Raised> Exceptions::read() const {
  std::vector<Raised> all;
  std::ifstream notes(file_);
  for (Raised each;
       std::getline(notes >> each.process >> each.is_child >> each.is_in_users_code >> std::ws, each.text);)
    all.push_back(each);
  return all;
}

std::vector<Exceptions::Raised> Exceptions::open_ones() const {
  std::vector<Raised> open;
  std::size_t place = 0;
  for (Raised& each : read()) {
    if (place++ >= before_last_turn_ || training_.contains(each.process)) open.push_back(std::move(each));
  }
  return open;
}

void Exceptions::note_turn(pid_t process) {
  training_.insert(process);
  before_last_turn_ = read().size();
}

bool Exceptions::ended_training(pid_t except) const {
  return std::ranges::any_of(
      read(), [&](const Raised& each) { return each.process != except && training_.contains(each.process); });
}

bool Exceptions::ended_script() const {
  return std::ranges::any_of(open_ones(),
                             [&](const Raised& each) { return !each.is_child || training_.contains(each.process); });
}

std::string Exceptions::most_telling() const {
  const std::vector<Raised> open = open_ones();
  const auto best = std::ranges::max_element(
      open, {}, [&](const Raised& each) { return std::pair(training_.contains(each.process), each.is_in_users_code); });
  return best == open.end() ? "" : best->text;
}

}  // namespace lockstep::parity::script
