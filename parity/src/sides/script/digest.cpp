#include "sides/script/digest.hpp"

#include <algorithm>

#include "sides/script/sketch.hpp"

namespace lockstep::parity::script {

Digest read_digest(const std::vector<Json>& turns) {
  Digest digest{.is_tail = turns.at(0).value("tail", false)};
  // Of a pipeline, only the last stage has any.
  const auto with_losses = static_cast<double>(
      std::ranges::count_if(turns, [](const Json& turn) { return !turn.at("digest").at("losses").empty(); }));
  for (std::size_t rank = 0; rank < turns.size(); ++rank) {
    const Json& own = turns[rank].at("digest");
    for (const Json& token : own.at("tokens"))
      digest.tokens[token.at(0).get<std::int64_t>() * std::ssize(turns) + static_cast<std::int64_t>(rank)] =
          token.at(1);
    digest.losses.resize(std::max(digest.losses.size(), own.at("losses").size()));
    auto total = digest.losses.begin();
    for (const Json& loss : own.at("losses")) *total++ += number_of(loss) / with_losses;
    if (rank == 0) own.at("settings").get_to(digest.settings);
    digest.bits += own.at("bits").get<std::uint64_t>();
  }
  return digest;
}

}  // namespace lockstep::parity::script
