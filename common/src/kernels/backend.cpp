#include "kernels/backend.hpp"

#include "kernels/matmul/finish.hpp"
#include "lockstep/kernels.hpp"

namespace lockstep::detail::kernels {
namespace {

const Backend* other_backend(MatmulPrecision precision) {
  if (precision != MatmulPrecision::f32) return nullptr;
  switch (current_kernels()) {
    case Kernels::lockstep: return nullptr;
    case Kernels::onednn: return &onednn_backend;
  }
  return nullptr;
}

}  // namespace

std::optional<Kernel> other_convolution(const ConvolutionShape& shape, Direction direction, const Epilogue& epilogue) {
  const Backend* backend = other_backend(shape.precision);
  std::optional<Kernel> sums = backend == nullptr ? std::nullopt : backend->convolution(shape, direction);
  if (!sums || direction == Direction::weight_gradient) return sums;
  const bool forward = direction == Direction::forward;
  return with_finish(std::move(*sums), epilogue.bias ? Addend::row : Addend::none, epilogue.relu,
                     shape.batch * area(forward ? shape.output : shape.input),
                     forward ? shape.output_channels : shape.input_channels);
}

std::optional<Kernel> other_matmul(const MatmulShape& shape, Addend addend) {
  const Backend* backend = other_backend(shape.precision);
  std::optional<Kernel> sums = backend == nullptr ? std::nullopt : backend->matmul(shape);
  if (!sums) return sums;
  return with_finish(std::move(*sums), addend, {}, shape.batch * shape.rows, shape.columns);
}

}  // namespace lockstep::detail::kernels
