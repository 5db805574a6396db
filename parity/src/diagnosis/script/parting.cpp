#include "diagnosis/script/parting.hpp"

#include <algorithm>
#include <numeric>

#include "diagnosis/script/landmark_goal.hpp"
#include "diagnosis/script/open_nodes.hpp"
#include "diagnosis/script/region.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

class Parting {
 public:
  explicit Parting(const OutputPair& pair) : pair_(pair), region_(pair) {}

  Proposal propose() {
    Both<std::vector<int>> blamed{region_.to_blame(Which::left), region_.to_blame(Which::right)};
    std::optional<Remedy> remedy;
    Source call;
    for (const Which side : {Which::right, Which::left}) {
      std::optional<Repairs> repairs = find_repairs(excerpt_, region_.suspects(side), region_.suspects(opposite(side)),
                                                    goal_at(marks_, side, pair_, excerpt_));
      if (!repairs) continue;
      const auto is_shared = [&](int node) { return !region_.is_own_code(node); };
      // The other side does well with that line as it is, so what only this side gives it is more likely at fault.
      if (repairs->kind == Remedy::Kind::exchanged && std::ranges::all_of(repairs->nodes, is_shared) &&
          !blamed[side].empty() && std::ranges::none_of(blamed[side], is_shared))
        break;
      prefer(repairs->nodes, [&](int node) { return region_.is_own_code(node); });
      prefer(repairs->nodes, [&](int node) { return !region_.has_twin(node); });
      // Floats that the small side takes from elsewhere are likely to be some of the large side's.
      const bool is_too_easy = side == marks_.small && repairs->kind == Remedy::Kind::other_part &&
                               is_float(excerpt_.trace(), {repairs->nodes[0]});
      if ((is_too_easy || !is_narrow(repairs->nodes)) && !keep_those_that_mend_the_output(side, repairs->nodes) &&
          is_too_easy)
        continue;
      if (repairs->kind == Remedy::Kind::other_factor) repairs->nodes = {place_for_factor(repairs->nodes)};
      std::ranges::sort(blamed[side] = repairs->nodes);
      if (!is_narrow(blamed[side])) break;
      remedy = repairs->remedy(excerpt_);
      call = repairs->call;
      break;
    }
    for (const Which side : both_sides) {
      for (const int node : blamed[side])
        detail::log_debug(detail::text("the rows may part in ", excerpt_[node].op->name, " at ", region_.line(node)));
    }
    const bool is_measured = is_narrow(blamed.left) && is_narrow(blamed.right) && !marks_.may_be_padding &&
                             !(blamed.left.empty() && blamed.right.empty()) && region_.has_rows();
    Finding finding = describe(blamed, remedy);
    if (call) finding.first_source = finding.sources[remedy->side] = call;
    const bool is_one_layer =
        finding.as<OtherPhase>() != nullptr && region_.parts_in_shared_code() && !marks_.may_be_padding;
    finding.is_unlocated = !remedy && !is_measured && !is_one_layer;
    finding.mends_output = remedy && marks_.places.empty();
    return {{finding}, tried(remedy ? Evidence::replay : Evidence::measurement, Outcome::apart, Outcome::together)};
  }

 private:
  bool is_narrow(const std::vector<int>& nodes) const {
    std::set<std::string> layers;
    for (const int node : nodes) {
      if (region_.line(node) != region_.line(nodes[0])) return false;
      if (in_built_in_layer(site_of(excerpt_[node]))) layers.insert(shared_name(excerpt_[node]));
    }
    return layers.size() <= 1 || region_.side_of(nodes[0]) == Which::left;
  }

  /// A factor does the same wherever it stands in a product. People write it at a sum, or else where the product
  /// begins.
  int place_for_factor(const std::vector<int>& nodes) const {
    const auto is_unary = [&](int node) { return excerpt_[node].inputs.size() == 1; };
    const auto operand = [&](int node) { return excerpt_[node].inputs[0].node; };
    const auto sum = std::ranges::find_if(nodes, [&](int node) {
      return is_unary(node) && excerpt_[node].shape.count() < excerpt_[operand(node)].shape.count();
    });
    if (sum != nodes.end()) return *sum;
    const int first = std::ranges::min(nodes);
    int maker = operand(first);
    while (excerpt_.is_own(maker) && only_moves(excerpt_[maker])) maker = operand(maker);
    const bool is_product = region_.computes(maker) && excerpt_[maker].inputs.size() == 2 &&
                            region_.is_own_code(maker) && !in_built_in_layer(site_of(excerpt_[maker]));
    return is_unary(first) && is_product ? maker : first;
  }

  /// A change may give the small side other rows of the large one, which only the output shows. False if none mends
  /// that.
  bool keep_those_that_mend_the_output(Which side, std::vector<int>& nodes) const {
    if (marks_.places.empty()) return true;
    const Trace& trace = pair_.traces[side];
    const auto is_same_place = [](const Node& one, const Node& other) {
      return one.op && one.op->name == other.op->name &&
             innermost(site_of(one).lines) == innermost(site_of(other).lines);
    };
    Both<std::vector<int>> all;
    all[side].resize(output_of(trace).node + 1);
    std::iota(all[side].begin(), all[side].end(), 0);
    Excerpt whole(pair_.shadow(side), {&pair_.traces.left, &pair_.traces.right}, all);
    std::vector<int> ops;
    std::ranges::copy_if(all[side], std::back_inserter(ops), [&](int node) {
      return std::ranges::any_of(nodes, [&](int own) { return is_same_place(trace[node], excerpt_[own]); });
    });
    const auto repairs =
        find_repairs(whole, ops, {}, goal_of(whole, all[side].back(), pair_.wanted[side], pair_.within, true));
    prefer(nodes, [&](int own) {
      return repairs &&
             std::ranges::any_of(repairs->nodes, [&](int node) { return is_same_place(whole[node], excerpt_[own]); });
    });
    return repairs.has_value();
  }

  Finding describe(const Both<std::vector<int>>& blamed, const std::optional<Remedy>& remedy) const {
    Focus focus{.is_stretch = true};
    for (const Which side : both_sides) {
      focus.user[side] = &pair_.traces[side][marks_.ends[side]];
      for (const int node : blamed[side]) focus.own[side].push_back(&excerpt_[node]);
    }
    Focus of_layers = focus;
    // The other side has nothing in the place of what a replay could leave out.
    if (remedy && remedy->kind == Remedy::Kind::left_out) of_layers.own[opposite(remedy->side)].clear();
    for (const auto story : {other_phase, other_layer_setting}) {
      if (const std::optional<Suspect> suspect = story(pair_.scripts, of_layers)) return suspect->finding;
    }
    Finding finding = other_ops(pair_.scripts, focus)->finding;
    finding.remedy = remedy;
    for (const Which side : both_sides) {
      for (const int node : blamed[side]) append(finding.stretch[side], {region_.line(node)});
      if (blamed[side].empty()) continue;
      // A layer that both sides have is not at fault where it was made.
      if (!region_.is_own_code(blamed[side][0]) || !in_built_in_layer(site_of(excerpt_[blamed[side][0]])))
        finding.sources[side] = finding.stretch[side][0];
      // The first line of a longer stretch is no more likely than its others.
      if (remedy && !is_narrow(blamed[side])) finding.sources[side] = {};
    }
    finding.first_source = finding.sources[remedy ? remedy->side : blamed.right.empty() ? Which::left : Which::right];
    return finding;
  }

  const OutputPair& pair_;
  Region region_;
  const Landmarks& marks_ = region_.marks();
  Excerpt& excerpt_ = region_.excerpt();
};

}  // namespace

Proposal propose_parting(const OutputPair& pair) { return Parting(pair).propose(); }

}  // namespace lockstep::parity::script
