// The only file that sees oneDNN. It builds against 2.x and 3.x.
#include <omp.h>

#include <algorithm>
#include <array>
#include <oneapi/dnnl/dnnl.hpp>
#include <string>
#include <utility>

#include "core/parallel.hpp"
#include "kernels/backend.hpp"
#include "kernels/matmul/shape.hpp"

namespace lockstep::detail::kernels::onednn {
namespace {

using Layout = dnnl::memory::desc;
using Extents = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

Layout layout(const Extents& extents, Tag tag) { return {extents, dnnl::memory::data_type::f32, tag}; }

dnnl::memory view(const Layout& of, const void* data) { return {of, engine(), const_cast<void*>(data)}; }

std::size_t aligned(std::size_t bytes) { return (bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment; }

/// About what a primitive's generated code takes.
constexpr std::size_t primitive_bytes = 256 << 10;

/// While it lives, an OpenMP region started by this thread gets exactly `threads` threads, whatever OMP_DYNAMIC and
/// OMP_NUM_THREADS say. A primitive computes wrong values with a team other than the one it was made for.
class ExactTeam {
 public:
  explicit ExactTeam(int threads) {
    if (threads > 1) note_threads_started();
    omp_set_dynamic(0);
    omp_set_num_threads(threads);
  }
  ExactTeam(const ExactTeam&) = delete;
  ExactTeam& operator=(const ExactTeam&) = delete;
  ~ExactTeam() {
    omp_set_num_threads(previous_threads_);
    omp_set_dynamic(previous_dynamic_);
  }

 private:
  int previous_threads_ = omp_get_max_threads();
  int previous_dynamic_ = omp_get_dynamic();
};

void execute(const dnnl::primitive& primitive, int threads, const std::unordered_map<int, dnnl::memory>& arguments) {
  const ExactTeam team(threads);
  dnnl::stream stream(engine());
  primitive.execute(stream, arguments);
  stream.wait();
}

/// (from) -> to
KernelFunction reorder(const Layout& from, const Layout& to, int threads) {
  const dnnl::reorder primitive(dnnl::reorder::primitive_desc(engine(), from, engine(), to));
  return [=](const Operands& operands) {
    execute(primitive, threads,
            {{DNNL_ARG_FROM, view(from, operands.inputs[0])}, {DNNL_ARG_TO, view(to, operands.outputs[0])}});
  };
}

struct Problem {
  Layout x, y, weights, any_weights;
  Extents stride, gaps, before, after;
};

std::int64_t reach(const ConvolutionShape& shape, std::int64_t Size2::* axis) {
  return (shape.window.*axis - 1) * shape.dilation.*axis + 1;
}

/// oneDNN puts a window wherever one fits, which may be more of them than `shape` has.
ConvolutionShape with_all_windows(ConvolutionShape shape) {
  for (const auto axis : {&Size2::height, &Size2::width}) {
    const std::int64_t room = shape.before.*axis + shape.input.*axis - reach(shape, axis);
    shape.output.*axis = std::max(shape.output.*axis, room / shape.stride.*axis + 1);
  }
  return shape;
}

Problem describe(const ConvolutionShape& shape) {
  const auto after = [&](std::int64_t Size2::* axis) {
    return std::max<std::int64_t>(
        0, (shape.output.*axis - 1) * shape.stride.*axis + reach(shape, axis) - shape.before.*axis - shape.input.*axis);
  };
  Extents weights{shape.output_channels / shape.groups, shape.input_channels / shape.groups, shape.window.height,
                  shape.window.width};
  if (shape.groups > 1) weights.insert(weights.begin(), shape.groups);
  return {.x = layout({shape.batch, shape.input_channels, shape.input.height, shape.input.width}, Tag::nhwc),
          .y = layout({shape.batch, shape.output_channels, shape.output.height, shape.output.width}, Tag::nhwc),
          .weights = layout(weights, shape.groups > 1 ? Tag::hwigo : Tag::hwio),
          .any_weights = layout(weights, Tag::any),
          .stride = {shape.stride.height, shape.stride.width},
          .gaps = {shape.dilation.height - 1, shape.dilation.width - 1},
          .before = {shape.before.height, shape.before.width},
          .after = {after(&Size2::height), after(&Size2::width)}};
}

/// `kind` is the propagation kind and `hint` the forward plan, for the primitives that take one.
template <class Primitive, class... Kind, class... Hint>
auto plan(const Problem& problem, [[maybe_unused]] std::tuple<Kind...> kind, const Hint&... hint) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto direct = dnnl::algorithm::convolution_direct;
  const auto& [x, y, weights, any_weights, stride, gaps, before, after] = problem;
#if DNNL_VERSION_MAJOR >= 3
  return typename Primitive::primitive_desc(engine(), std::get<Kind>(kind)..., direct, x, any_weights, y, stride, gaps,
                                            before, after, hint..., attributes);
#else
  const typename Primitive::desc operation(std::get<Kind>(kind)..., direct, x, any_weights, y, stride, gaps, before,
                                           after);
  return typename Primitive::primitive_desc(operation, attributes, engine(), hint...);
#endif
}

struct Argument {
  int role;
  Layout layout;
};

template <class Primitive>
Kernel bind(const typename Primitive::primitive_desc& planned, const Argument& first, const Argument& second,
            const Argument& result, int threads) {
  const Primitive primitive(planned);
  const Layout scratch = planned.scratchpad_desc();
  const auto run = [=](const Operands& operands) {
    execute(primitive, threads,
            {{first.role, view(first.layout, operands.inputs[0])},
             {second.role, view(second.layout, operands.inputs[1])},
             {result.role, view(result.layout, operands.outputs[0])},
             {DNNL_ARG_SCRATCHPAD, view(scratch, operands.scratch)}});
  };
  return {.run = run,
          .scratch_bytes = scratch.get_size(),
          .algorithm = std::string("oneDNN ") + planned.impl_info_str(),
          .table_bytes = primitive_bytes};
}

/// The weights are packed anew on each run: oneDNN has no name for a layout, under which kernels could share a copy.
Kernel with_packed_weights(Kernel kernel, const Layout& plain, const Layout& packed, int threads) {
  if (packed == plain) return kernel;
  const std::size_t offset = aligned(kernel.scratch_bytes);
  kernel.scratch_bytes = offset + packed.get_size();
  kernel.run = [offset, compute = std::move(kernel.run),
                pack = reorder(plain, packed, threads)](const Operands& operands) {
    void* const weights = operands.scratch + offset;
    pack({operands.inputs + 1, &weights, nullptr});
    const std::array<const void*, 2> inputs{operands.inputs[0], weights};
    compute({inputs.data(), operands.outputs, operands.scratch});
  };
  return kernel;
}

Kernel with_unpacked_result(Kernel kernel, const Layout& packed, const Layout& plain, int threads) {
  if (packed == plain) return kernel;
  const std::size_t offset = aligned(kernel.scratch_bytes);
  kernel.scratch_bytes = offset + packed.get_size();
  kernel.run = [offset, compute = std::move(kernel.run),
                unpack = reorder(packed, plain, threads)](const Operands& operands) {
    void* const result = operands.scratch + offset;
    compute({operands.inputs, &result, operands.scratch});
    unpack({&result, operands.outputs, nullptr});
  };
  return kernel;
}

/// Copies the pixels that images of the two sizes have in common.
void copy_corner(const float* from, Size2 from_size, float* to, Size2 to_size, std::int64_t batch,
                 std::int64_t channels) {
  for (std::int64_t image = 0; image < batch; ++image) {
    for (std::int64_t row = 0; row < std::min(from_size.height, to_size.height); ++row) {
      std::copy_n(from + (image * from_size.height + row) * from_size.width * channels,
                  std::min(from_size.width, to_size.width) * channels,
                  to + (image * to_size.height + row) * to_size.width * channels);
    }
  }
}

/// Makes a kernel for `full` serve a smaller output: it crops y, or pads dy with zeros.
Kernel with_fewer_windows(Kernel kernel, const ConvolutionShape& full, Size2 output, Direction direction) {
  if (output == full.output) return kernel;
  const std::size_t offset = aligned(kernel.scratch_bytes);
  const std::int64_t count = full.batch * area(full.output) * full.output_channels;
  kernel.scratch_bytes = offset + count * sizeof(float);
  kernel.run = [=, compute = std::move(kernel.run)](const Operands& operands) {
    void* const buffer = operands.scratch + offset;
    auto* const y = static_cast<float*>(buffer);
    if (direction == Direction::forward) {
      compute({operands.inputs, &buffer, operands.scratch});
      return copy_corner(y, full.output, operands.output(0), output, full.batch, full.output_channels);
    }
    const std::size_t gradient = direction == Direction::input_gradient ? 0 : 1;
    std::fill_n(y, count, 0.0F);
    copy_corner(operands.input(gradient), output, y, full.output, full.batch, full.output_channels);
    std::array inputs{operands.inputs[0], operands.inputs[1]};
    inputs[gradient] = y;
    compute({inputs.data(), operands.outputs, operands.scratch});
  };
  return kernel;
}

Kernel prepare(const ConvolutionShape& shape, Direction direction, int threads) {
  const Problem problem = describe(shape);
  const auto forward = plan<dnnl::convolution_forward>(problem, std::tuple(dnnl::prop_kind::forward_training));
  if (direction == Direction::forward) {
    const Layout packed = forward.weights_desc();
    return with_packed_weights(
        bind<dnnl::convolution_forward>(forward, {DNNL_ARG_SRC, problem.x}, {DNNL_ARG_WEIGHTS, packed},
                                        {DNNL_ARG_DST, problem.y}, threads),
        problem.weights, packed, threads);
  }
  if (direction == Direction::input_gradient) {
    const auto planned = plan<dnnl::convolution_backward_data>(problem, std::tuple(), forward);
    const Layout packed = planned.weights_desc();
    return with_packed_weights(
        bind<dnnl::convolution_backward_data>(planned, {DNNL_ARG_DIFF_DST, problem.y}, {DNNL_ARG_WEIGHTS, packed},
                                              {DNNL_ARG_DIFF_SRC, problem.x}, threads),
        problem.weights, packed, threads);
  }
  const auto planned = plan<dnnl::convolution_backward_weights>(problem, std::tuple(), forward);
  const Layout packed = planned.diff_weights_desc();
  return with_unpacked_result(
      bind<dnnl::convolution_backward_weights>(planned, {DNNL_ARG_SRC, problem.x}, {DNNL_ARG_DIFF_DST, problem.y},
                                               {DNNL_ARG_DIFF_WEIGHTS, packed}, threads),
      packed, problem.weights, threads);
}

/// oneDNN 2.6 computes some of these wrongly on AVX-512.
bool is_known_to_fail(const ConvolutionShape& shape, Direction direction) {
  return direction == Direction::weight_gradient && shape.dilation != 1 && shape.stride != 1;
}

std::optional<Kernel> convolution(const ConvolutionShape& shape, Direction direction) try {
  if (is_known_to_fail(shape, direction)) return std::nullopt;
  const int threads = thread_count();
  const ExactTeam team(threads);
  const ConvolutionShape full = with_all_windows(shape);
  return with_fewer_windows(prepare(full, direction, threads), full, shape.output, direction);
} catch (const dnnl::error&) {
  return std::nullopt;
}

std::optional<Kernel> matmul(const MatmulShape& shape) try {
  const int threads = thread_count();
  const ExactTeam team(threads);
  const Layout left = layout({shape.batch, shape.rows, shape.depth}, shape.transpose_left ? Tag::acb : Tag::abc);
  const Layout right = layout({shape.batch, shape.depth, shape.columns}, shape.transpose_right ? Tag::acb : Tag::abc);
  const Layout result = layout({shape.batch, shape.rows, shape.columns}, Tag::abc);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc planned(engine(), left, right, result, attributes);
#else
  const dnnl::matmul::primitive_desc planned({left, right, result}, attributes, engine());
#endif
  Kernel kernel =
      bind<dnnl::matmul>(planned, {DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, result}, threads);
  kernel.flops = flops(shape);
  return kernel;
} catch (const dnnl::error&) {
  return std::nullopt;
}

}  // namespace
}  // namespace lockstep::detail::kernels::onednn

const lockstep::detail::kernels::Backend lockstep::detail::kernels::onednn_backend{onednn::convolution, onednn::matmul};
