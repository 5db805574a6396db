#include "pairing/draws.hpp"

#include <algorithm>
#include <deque>
#include <ranges>

namespace lockstep::parity::script {

void SharedDraws::share(const Script& left, Script& right) {
  const Both<const Step*> steps{&left.step(), &right.step()};
  using Kind = std::tuple<int, std::string, std::string, std::int64_t>;
  Both<std::map<Kind, std::deque<Value>>> draws;
  for (const Which side : both_sides) {
    for (const Value value : std::views::values(steps[side]->entered)) {
      const Payload& payload = payload_of(steps[side]->trace[value.node]);
      if (payload.origin.kind != DataOrigin::Kind::draw) continue;
      generators_[side].insert(payload.origin.generator);
      draws[side][{payload.rank, payload.origin.seed, payload.origin.law, payload.outputs[0].count()}].push_back(value);
    }
  }
  if (generators_.left == generators_.right || generators_.left.empty() || generators_.right.empty()) return;
  Trace trace = steps.left->trace;
  Step given = *steps.right;
  Shadow::Request request;
  std::vector<Both<Value>> pairs;
  for (const auto& [kind, taken] : draws.right) {
    for (std::size_t place = 0; place < std::min(taken.size(), draws.left[kind].size()); ++place) {
      const auto& [ours, theirs] = pairs.emplace_back(Both<Value>{draws.left[kind][place], taken[place]});
      // One device has a mask as booleans, and another as numbers.
      const bool wants_numbers = is_float(given.trace, theirs) && !is_float(trace, ours);
      const Shape shape = shape_of(given.trace, theirs);
      const Value numbers = wants_numbers ? append_op(trace, scale_op, {ours}, {{"factor", 1.0}}) : ours;
      request.saved.push_back(laid_out(trace, numbers, {{shape.count()}, {0}, {shape.begin(), shape.end()}}));
    }
  }
  if (pairs.empty()) return;
  is_on_ = true;
  const Shadow::Reply reply = left.shadow().run(trace, request);
  for (std::size_t place = 0; place < pairs.size(); ++place) {
    Node& node = given.trace.nodes[pairs[place].right.node];
    Payload payload = payload_of(node);
    payload.stored = reply.saved[place];
    node.payload = std::make_shared<const Payload>(std::move(payload));
    node.data = trace[pairs[place].left.node].data;
  }
  right.retake(std::move(given));
}

}  // namespace lockstep::parity::script
