#include "lockstep/layer.hpp"

#include <array>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep {

std::string_view to_string(Phase phase) {
  constexpr std::array<std::string_view, 3> names{"train", "eval", "batch_stats"};
  return names.at(static_cast<std::size_t>(phase));
}

namespace detail {

LayerScope::LayerScope(const Module& layer, std::optional<Phase> phase, const Located& input, bool built_in)
    : layer_(layer),
      previous_path_(context().site.path),
      previous_line_(context().site.line),
      previous_function_(context().site.function),
      previous_pinned_(context().pinned),
      dtype_(layer.dtype()) {
  Context& current = context();
  const Site site{layer.path(), current.pinned ? current.site.line : input.line};
  {
    // The destructor does not run if this throws.
    const Override<Site> at_call(current.site, site);
    require_usable(input.tensor, "layer");
    current_executor().enter_layer(layer, phase, input.tensor);
  }
  current.site = site;
  current.pinned = built_in;
}

LayerScope::~LayerScope() {
  current_executor().leave_layer(layer_, output_);
  Context& current = context();
  current.site = {previous_path_, previous_line_, previous_function_};
  current.pinned = previous_pinned_;
}

}  // namespace detail
}  // namespace lockstep
