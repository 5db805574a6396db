#pragma once

#include "kernels/convolution/correlation.hpp"
#include "kernels/convolution/transforms.hpp"

namespace lockstep::detail::kernels {

// A correlation takes (source, weights[, bias]). Its weight gradient takes (x, dy) in whichever roles they have.
// Only the direct and depthwise algorithms know groups.

/// A matrix product of the patches, read where they lie, and the weights.
Kernel direct_correlation(const Correlation& correlation, const Epilogue& epilogue);
/// For a correlation of one phase.
Kernel direct_weight_gradient(const Correlation& correlation);

/// For too few filters to fill a vector: takes `pixels` neighbours in a line of the result, a number that divides its
/// width, for one pixel with all their filters and a wider window. The window must not be dilated along the line.
Kernel widened_weight_gradient(const ConvolutionShape& shape, std::int64_t pixels);

/// For too few filters to fill a vector: multiplies each source pixel by all taps at once, then adds up the terms.
Kernel thin_correlation(const Correlation& correlation, const Epilogue& epilogue);

/// For groups with too few filters to fill a vector: lays its lanes across the groups.
Kernel depthwise_correlation(const Correlation& correlation, const Epilogue& epilogue);
/// For a forward correlation.
Kernel depthwise_weight_gradient(const Correlation& correlation);

/// Winograd's algorithm: a small matrix product for each point of the transformed tiles.
Kernel winograd_correlation(const Correlation& correlation, const Scheme& scheme, const Epilogue& epilogue);
/// For a forward correlation.
Kernel winograd_weight_gradient(const Correlation& correlation, const Scheme& scheme);

}  // namespace lockstep::detail::kernels
