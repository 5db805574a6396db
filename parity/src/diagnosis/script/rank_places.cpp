#include "diagnosis/script/rank_places.hpp"

#include <algorithm>
#include <ranges>

#include "diagnosis/alignment.hpp"
#include "diagnosis/script/open_nodes.hpp"
#include "sides/script/shards.hpp"

namespace lockstep::parity::script {

int rank_of(const Node& node) { return payload_of(node).rank; }

std::string_view op_of(const Node& node) { return is_stop(node) ? node.place.path : node.op->name; }

int first_of(const Instances& place) { return place.front().begin()->second; }

std::vector<int> nodes_of(const std::vector<Instances>& places) {
  std::set<int> nodes;
  for (const Instance& instance : std::views::join(places)) {
    for (const int node : std::views::values(instance)) nodes.insert(node);
  }
  return {nodes.begin(), nodes.end()};
}

RankPlaces::RankPlaces(const Trace& trace, bool with_forward_pass)
    : trace_(trace), with_forward_pass_(with_forward_pass) {
  for (int node = 0; node < trace_.size(); ++node) {
    const bool is_gradient = site_of(trace_[node]).stage != Stage::forward;
    is_backward_.push_back((is_gradient && trace_[node].op) || takes_marked(trace_[node], is_backward_));
  }
  std::vector<Value> gradients;
  for (int node = 0; node < trace_.size(); ++node) {
    if (site_of(trace_[node]).stage == Stage::backward) gradients.push_back({node});
  }
  leads_to_gradient_ = ancestors_of(trace_, gradients);
}

bool RankPlaces::is_open(int node) const {
  const Node& own = trace_[node];
  return own.op && own.op->name != whole_op && (with_forward_pass_ || is_backward_[node] || !leads_to_gradient_[node]);
}

std::vector<Instances> RankPlaces::where(const std::function<bool(int)>& is_taken, Grain grain) const {
  std::map<std::tuple<Lines, std::pair<Source, Stage>, std::string_view, std::string>, std::map<int, std::vector<int>>>
      calls;
  for (int node = 0; node < trace_.size(); ++node) {
    if (!is_open(node) || !is_taken(node)) continue;
    const Site& site = site_of(trace_[node]);
    const auto code = grain == Grain::line ? std::pair(Source(), Stage::forward) : std::pair(site.library, site.stage);
    const std::string shape = grain == Grain::shape ? to_string(trace_[node].shape) : "";
    for (const Lines& lines : std::set{site.lines, Lines{innermost(site.lines)}})
      calls[{lines, code, op_of(trace_[node]), shape}][rank_of(trace_[node])].push_back(node);
  }
  std::set<Instances> places;
  for (const auto& [key, by_rank] : calls) {
    Instances instances;
    for (const auto& [rank, nodes] : by_rank) {
      instances.resize(std::max(instances.size(), nodes.size()));
      for (std::size_t call = 0; call < nodes.size(); ++call) instances[call][rank] = nodes[call];
    }
    places.insert(std::move(instances));
  }
  std::vector<Instances> sorted(places.begin(), places.end());
  std::ranges::stable_sort(sorted, {}, first_of);
  return sorted;
}

}  // namespace lockstep::parity::script
