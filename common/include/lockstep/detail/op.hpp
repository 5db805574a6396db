#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "lockstep/detail/attributes.hpp"
#include "lockstep/detail/kernel.hpp"
#include "lockstep/detail/numerics.hpp"
#include "lockstep/tensor.hpp"

namespace lockstep::detail {

using Types = std::vector<Type>;
using TypeSpan = std::span<const Type>;
using TensorSpan = std::span<const Tensor>;

/// What a gradient rule is given. Inputs and outputs that the op does not keep have their type but no values.
struct Backward {
  TensorSpan inputs;
  TensorSpan outputs;
  /// One per output; not `defined` where nothing flows back. At least one is defined.
  TensorSpan gradients;
  /// One per input. The rule may leave any other gradient undefined, and an undefined one counts as zero.
  const std::vector<bool>& wanted;

  const Tensor& gradient() const { return gradients[0]; }
  Tensor gradient_or_zeros(std::size_t output) const;
};

/// What the executors must know of an op.
struct Traits {
  static constexpr std::uint32_t all = ~std::uint32_t{0};

  /// Bit i says that the gradient rule reads the values of input or output i. The top bit stands for all later ones.
  std::uint32_t keeps_inputs = 0;
  std::uint32_t keeps_outputs = 0;
  /// How many of the first outputs are differentiable; the others are constants to `grad`.
  std::size_t differentiable_outputs = SIZE_MAX;
  /// Its one output is the bytes of its first input, so it has no kernel.
  bool view = false;
  /// It can fail on values, or talks to other processes: it runs even if unused, is never merged, and keeps its order.
  bool effect = false;
  /// An effect that may be merged after all, with an equal one at the same site. Ranks that run one program agree on
  /// such pairs, while ops at two sites may be equal on some ranks only, through the size of their shards.
  bool repeats = false;
  /// Where its second input is a matrix, each row of its first input makes one row of its output. The gradient of that
  /// matrix can then be taken once, for the rows of many uses together.
  bool row_by_row = false;
};

/// Any op, as a value. A definition is a struct with
///   name                              a std::string_view, static unless it depends on the attributes
///   attributes(AttributeVisitor&)     all that its results depend on besides its inputs (optional)
///   numerics()                        how it rounds and where it jumps; the op table fails an op without it
///   traits()                          (optional)
///   infer(TypeSpan) -> Types          throws `Error` with the bare cause; the op and the line are added
///   gradient(const Backward&)         one tensor per input, from ordinary ops (unless nothing is differentiable)
///   prepare(TypeSpan, TypeSpan)       the kernel for these inputs and outputs (unless it is a view)
/// A static name enters `op_names` by itself, which is how the op table knows what it must cover.
class Op {
 public:
  template <class Definition>
    requires requires(const Definition& definition) { definition.infer(TypeSpan{}); }
  Op(Definition definition) : self_(std::make_shared<Holder<Definition>>(std::move(definition))) {}

  std::string_view name() const { return self_->name(); }
  Traits traits() const { return self_->traits(); }
  std::optional<Numerics> numerics() const { return self_->numerics(); }
  Types infer(TypeSpan inputs) const { return self_->infer(inputs); }
  Tensors gradient(const Backward& backward) const { return self_->gradient(backward); }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const { return self_->prepare(inputs, outputs); }

  std::vector<Attribute> attributes() const;
  /// A copy with one attribute changed. An unknown name, or a value of another kind, is an error.
  Op with_attribute(std::string_view name, const AttributeValue& value) const;
  /// Appends bytes that are equal exactly when two ops are.
  void append_key(std::string& key) const;

  /// Null if it is another op.
  template <class Definition>
  const Definition* as() const {
    return static_cast<const Definition*>(self_->definition(typeid(Definition)));
  }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::string_view name() const = 0;
    virtual Traits traits() const = 0;
    virtual std::optional<Numerics> numerics() const = 0;
    virtual Types infer(TypeSpan inputs) const = 0;
    virtual Tensors gradient(const Backward& backward) const = 0;
    virtual Kernel prepare(TypeSpan inputs, TypeSpan outputs) const = 0;
    virtual void visit(AttributeVisitor& visitor) = 0;
    virtual std::shared_ptr<Interface> clone() const = 0;
    virtual const void* definition(const std::type_info& type) const = 0;
  };
  template <class Definition>
  struct Holder;

  std::shared_ptr<Interface> self_;
};

/// Such as "resize(size=[4, 4], grid=half_pixel)".
std::string to_string(const Op& op);

/// The names of all ops in this process, sorted.
std::vector<std::string_view> op_names();
bool register_op_name(std::string_view name) noexcept;

template <class Definition>
inline const bool op_is_registered = register_op_name(Definition::name);

template <class Definition>
struct Op::Holder final : Interface {
  explicit Holder(Definition given) : op(std::move(given)) {}

  std::string_view name() const override {
    if constexpr (requires { op.name(); }) {
      return op.name();
    } else {
      static_cast<void>(&op_is_registered<Definition>);
      return Definition::name;
    }
  }
  Traits traits() const override {
    if constexpr (requires { op.traits(); }) return op.traits();
    return {};
  }
  std::optional<Numerics> numerics() const override {
    if constexpr (requires { op.numerics(); }) return op.numerics();
    return std::nullopt;
  }
  Types infer(TypeSpan inputs) const override { return op.infer(inputs); }
  Tensors gradient(const Backward& backward) const override {
    if constexpr (requires { op.gradient(backward); }) return op.gradient(backward);
    throw Error("has no gradient rule, yet its traits call an output differentiable");
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const override {
    if constexpr (requires { op.prepare(inputs, outputs); }) return op.prepare(inputs, outputs);
    throw Error("has no kernel, yet its traits do not call it a view");
  }
  void visit([[maybe_unused]] AttributeVisitor& visitor) override {
    if constexpr (requires { op.attributes(visitor); }) op.attributes(visitor);
  }
  std::shared_ptr<Interface> clone() const override { return std::make_shared<Holder>(op); }
  const void* definition(const std::type_info& type) const override {
    return type == typeid(Definition) ? &op : nullptr;
  }

  Definition op;
};

/// The one way in: checks the inputs, infers the outputs and hands the op to the thread's executor. The op is reported
/// at `line`, unless a library function or built-in layer further out has already named its caller's.
Tensors bind_all(const Op& op, TensorSpan inputs, Line line = {});
/// For an op with one output.
Tensor bind(const Op& op, std::initializer_list<Tensor> inputs, Line line = {});

}  // namespace lockstep::detail
