#include "lockstep/control_flow.hpp"

#include "lockstep/detail/loop.hpp"
#include "lockstep/detail/savepoint.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "ops/support.hpp"

// Bodies run outside any `CalledFrom`, so that their ops keep their own lines.
namespace lockstep::detail {
namespace {

/// All that a graph fixes of a body's result.
struct Layout {
  explicit Layout(const Flattener& flat) : signature(flat.signature) {
    for (const Tensor& tensor : flat.tensors) types.push_back(tensor.type());
  }
  bool operator==(const Layout&) const = default;

  Types types;
  std::string signature;
};

/// One call of `cond`, `while_loop` or `scan`.
class Construct {
 public:
  explicit Construct(const Caller& caller) : name_(caller.function) {
    const CalledFrom called(caller);
    site_ = context().site;
  }

  [[noreturn]] void refuse(std::string_view cause) const { fail(name_, cause, site_); }

  /// For the ops that the library adds.
  template <class Work>
  auto as_own(const Work& work) const {
    const Override<Site> here(context().site, site_);
    const Override<bool> pinned(context().pinned, true);
    return work();
  }

  Layout layout_of(const Flattener& flat) const {
    require_all_usable(flat.tensors);
    return Layout(flat);
  }
  void require_all_usable(TensorSpan tensors) const {
    as_own([&] {
      for (const Tensor& tensor : tensors) require_usable(tensor, name_);
    });
  }

  Tensor checked_condition(const Tensor& condition) const {
    require_all_usable({&condition, 1});
    if (condition.dtype() != DType::boolean || condition.count() != 1)
      refuse(text("the condition must be a boolean scalar, not ", condition.type()));
    return condition.rank() == 0 ? condition : as_own([&] { return reshape(condition, {}); });
  }

  /// `what` says what must hold; the two names introduce the layouts.
  void require_alike(std::string_view what, std::string_view first_name, const Layout& first,
                     std::string_view second_name, const Layout& second) const {
    if (first == second) return;
    if (first.types == second.types) refuse(text(what, ", with the same names and plain values in the same order"));
    const auto listed = [](const Types& types) { return types.empty() ? "no tensor" : list_some(types, 12); };
    refuse(text(what, ", but ", first_name, ' ', listed(first.types), " and ", second_name, ' ', listed(second.types)));
  }

  Tensors same_state(const Layout& first, Flattener next) const {
    require_alike("the state must keep its types", "it starts as", first, "the body returns", layout_of(next));
    return std::move(next.tensors);
  }

  LoopValues run(Loop loop) const {
    loop.site = site_;
    Savepoint savepoint;
    const bool is_certain = loop.rounds.kind == Rounds::Kind::scan && loop.rounds.count > 0;
    loop.body = [&, body = std::move(loop.body)](const Tensors& state, const Tensors& slices) {
      LoopValues next = body(state, slices);
      if (savepoint.changed_a_setting(is_certain ? Savepoint::Among::those_read : Savepoint::Among::all)) {
        refuse(
            "freezing, exchanging averages and an accumulator's `add` and `take` steer host code, so they cannot "
            "depend on a tensor or a round; call them before or after");
      }
      return next;
    };
    try {
      return current_executor().loop(loop);
    } catch (...) {
      savepoint.roll_back();
      throw;
    }
  }

  Tensors run_if(const Tensor& condition, Tensors otherwise, const std::function<Tensors()>& body) const {
    return run({.rounds = {Rounds::Kind::branch},
                .state = std::move(otherwise),
                .condition = condition,
                .body = [&](const Tensors&, const Tensors&) { return LoopValues{body()}; }})
        .state;
  }

 private:
  std::string_view name_;
  Site site_;
};

}  // namespace

Tensors run_cond(const Tensor& predicate, const Branch& if_true, const Branch& if_false, const Caller& caller) {
  const Construct call(caller);
  const Tensor condition = call.checked_condition(predicate);
  std::optional<Layout> first;
  Tensors results = call.run_if(condition, {}, [&] {
    Flattener flat = if_true();
    first.emplace(call.layout_of(flat));
    return flat.tensors;
  });
  if (!if_false) return results;
  return call.run_if(call.as_own([&] { return logical_not(condition); }), std::move(results), [&] {
    Flattener flat = if_false();
    const Layout second(call.layout_of(flat));
    call.require_alike("both branches must return the same types", "the first returns", first.value_or(second),
                       "the second", second);
    return flat.tensors;
  });
}

Tensors run_while(const std::function<Tensor(const Tensors&)>& condition,
                  const std::function<Flattener(const Tensors&)>& body, const Flattener& first,
                  const WhileOptions& options, const Caller& caller) {
  const Construct call(caller);
  const Layout layout(call.layout_of(first));
  const std::optional<std::int64_t> most = options.most_rounds;
  if (most.value_or(0) < 0) call.refuse(text("most_rounds must not be negative, but is ", most.value_or(0)));

  // The loop's own state has two more tensors: how many rounds are left, if there is a limit, and whether to go on.
  const auto extended = [&](Tensors state, const Tensor& left) {
    const auto test = [&] { return Tensors{call.checked_condition(condition(state))}; };
    const Tensor goes_on = !left.defined()
                               ? test()[0]
                               : call.run_if(call.as_own([&] { return left > 0; }),
                                             {call.as_own([] { return scalar(0, DType::boolean); })}, test)[0];
    if (left.defined()) state.push_back(left);
    state.push_back(goes_on);
    return state;
  };
  const auto own_part = [&](const Tensors& state) {
    return Tensors(state.begin(), state.begin() + std::ssize(first.tensors));
  };
  const auto round = [&](const Tensors& state, const Tensors& /*slices*/) {
    Tensors next = call.same_state(layout, body(own_part(state)));
    const Tensor left = most ? call.as_own([&] { return state[first.tensors.size()] - 1; }) : Tensor();
    return LoopValues{extended(std::move(next), left)};
  };
  const Tensor limit = most ? call.as_own([&] { return scalar(*most, DType::i64); }) : Tensor();
  return own_part(
      call.run({.rounds = {Rounds::Kind::repeat}, .state = extended(first.tensors, limit), .body = round}).state);
}

std::pair<Tensors, Tensors> run_scan(const ScanBody& body, const Flattener& first, const Tensors& sequences,
                                     const ScanOptions& options, const Caller& caller) {
  const Construct call(caller);
  const Layout layout(call.layout_of(first));
  call.require_all_usable(sequences);
  if (sequences.empty()) call.refuse("needs a tensor to walk along; `arange(count)` gives that many rounds");
  const int axis = options.axis < 0 ? options.axis + sequences[0].rank() : options.axis;
  for (const Tensor& sequence : sequences) {
    if (axis < 0 || axis >= sequence.rank())
      call.refuse(text("the sequence ", sequence.type(), " has no axis ", options.axis));
    if (options.axis < 0 && sequence.rank() != sequences[0].rank())
      call.refuse(text("axis ", options.axis, " is another in ", sequences[0].type(), " than in ", sequence.type()));
    if (sequence.dim(axis) != sequences[0].dim(axis)) {
      call.refuse(text("the sequences must be equally long on axis ", axis, ", but they are ", sequences[0].type(),
                       " and ", sequence.type()));
    }
  }
  std::optional<Layout> first_output;
  const auto round = [&](const Tensors& state, const Tensors& slices) {
    auto [next, output] = body(state, slices);
    const Layout own(call.layout_of(output));
    if (!first_output) first_output = own;
    call.require_alike("every round's output must have the same types", "the first is", *first_output, "a later one",
                       own);
    for (const Type& type : own.types) {
      if (axis > type.shape.rank() || type.shape.rank() == Shape::max_rank)
        call.refuse(text("the outputs ", type, " cannot be stacked on axis ", axis));
    }
    return LoopValues{call.same_state(layout, std::move(next)), std::move(output.tensors)};
  };
  LoopValues last = call.run({.rounds = {Rounds::Kind::scan, sequences[0].dim(axis), axis, options.reverse},
                              .state = first.tensors,
                              .sequences = sequences,
                              .body = round});
  return {std::move(last.state), std::move(last.outputs)};
}

}  // namespace lockstep::detail
