"""The f64 forms of ops that TensorFlow has only in f32, or that keep an attribute in f32."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

if TYPE_CHECKING:
    from .kernels import Kernel


def _taps(kernel: Kernel, before: int, after: int) -> Any:
    """The matrix by which a resize acts along one axis."""
    corners, centres = kernel.settings["align_corners"], kernel.settings.get("half_pixel_centers", False)
    name = kernel.name.removesuffix("Grad")
    if name != "ResizeBilinear":
        grid = {key: value for key, value in kernel.attributes if key != "T"}
        images = getattr(tf.raw_ops, name)(images=tf.eye(before)[None, :, None], size=[after, 1], **grid)
        return tf.cast(images[0, :, 0], tf.float64)
    scale = (before - 1) / (after - 1) if corners and after > 1 else before / after
    places = (np.arange(after) + 0.5) * scale - 0.5 if centres else np.arange(after) * scale
    return tf.constant(np.maximum(0, 1 - np.abs(np.clip(places, 0, before - 1)[:, None] - np.arange(before))))


def _along_both_axes(images: Any, rows: Any, columns: Any) -> Any:
    return tf.einsum("xw,nywc->nyxc", columns, tf.einsum("yh,nhwc->nywc", rows, tf.cast(images, tf.float64)))


def _resize(kernel: Kernel, images: Any, size: Any) -> Any:
    return _along_both_axes(images, *(_taps(kernel, images.shape[1 + axis], int(size[axis])) for axis in (0, 1)))


def _resize_gradient(kernel: Kernel, gradient: Any, images: Any) -> Any:
    taps = (tf.transpose(_taps(kernel, images.shape[axis], gradient.shape[axis])) for axis in (1, 2))
    return _along_both_axes(gradient, *taps)


def _leaky_relu(kernel: Kernel, x: Any) -> Any:
    return tf.where(x > 0, x, kernel.settings["alpha"] * x)


def _leaky_relu_gradient(kernel: Kernel, gradient: Any, x: Any) -> Any:
    return tf.where(x > 0, gradient, kernel.settings["alpha"] * gradient)


def _channels(kernel: Kernel, x: Any) -> tuple[list[int], list[int]]:
    """The axes that a batch norm averages over, and the shape that lays a vector along the channels."""
    axis = kernel.settings["data_format"].index("C")
    return [other for other in range(x.ndim) if other != axis], [-1 if other == axis else 1 for other in range(x.ndim)]


def _batch_norm(kernel: Kernel, x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> Any:
    axes, shape = _channels(kernel, x)
    stored = mean, variance
    if kernel.settings["is_training"]:
        count, share = x.shape.num_elements() // scale.shape[0], kernel.settings["exponential_avg_factor"]
        mean, variance = tf.nn.moments(x, axes)
        batch = mean, variance * count / max(count - 1, 1)
        stored = batch if share == 1 else tuple((1 - share) * a + share * b for a, b in zip(stored, batch, strict=True))
    factor = scale * tf.math.rsqrt(variance + kernel.settings["epsilon"])
    y = (x - tf.reshape(mean, shape)) * tf.reshape(factor, shape) + tf.reshape(offset, shape)
    return y, *stored, mean, variance, tf.zeros((), tf.float64)


def _batch_norm_gradient(kernel: Kernel, gradient: Any, x: Any, scale: Any, mean: Any, variance: Any, _: Any) -> Any:
    axes, shape = _channels(kernel, x)
    inverse = tf.reshape(tf.math.rsqrt(variance + kernel.settings["epsilon"]), shape)
    normalized, rest = (x - tf.reshape(mean, shape)) * inverse, gradient
    if kernel.settings["is_training"]:
        rest -= tf.reduce_mean(gradient, axes, True) + normalized * tf.reduce_mean(gradient * normalized, axes, True)
    of_x, unused = rest * inverse * tf.reshape(scale, shape), tf.zeros((0,), tf.float64)
    return of_x, tf.reduce_sum(gradient * normalized, axes), tf.reduce_sum(gradient, axes), unused, unused


def _convolution_gradient(kernel: Kernel, first: Any, second: Any, gradient: Any) -> Any:
    """In f64 there are no dilations and no groups, so the filter is spread out and each group is taken alone."""
    of_input = kernel.name == "Conv2DBackpropInput"
    input_shape, filter_shape = (first.numpy(), second.shape) if of_input else (first.shape, second.numpy())
    _, rows, columns, _ = kernel.settings["dilations"]
    groups, plain = input_shape[-1] // filter_shape[2], kernel.with_settings(dilations=(1, 1, 1, 1), T=tf.float64)
    spread = np.zeros(((filter_shape[0] - 1) * rows + 1, (filter_shape[1] - 1) * columns + 1, *filter_shape[2:]))
    if of_input:
        spread[::rows, ::columns] = second
        shape = tf.constant([*input_shape[:-1], filter_shape[2]], tf.int32)
        operands = [(shape, part) for part in tf.split(spread, groups, -1)]
    else:
        shape = tf.constant([*spread.shape[:-1], filter_shape[3] // groups], tf.int32)
        operands = [(part, shape) for part in tf.split(first, groups, -1)]
    parts = zip(operands, tf.split(gradient, groups, -1), strict=True)
    result = tf.concat([plain.run([*pair, part])[0] for pair, part in parts], -1)
    return result if of_input else result[::rows, ::columns]


STAND_INS: dict[str, Callable[..., Any]] = {
    "ResizeBilinear": _resize,
    "ResizeBicubic": _resize,
    "ResizeArea": _resize,
    "ResizeBilinearGrad": _resize_gradient,
    "ResizeBicubicGrad": _resize_gradient,
    "Conv2DBackpropInput": _convolution_gradient,
    "Conv2DBackpropFilter": _convolution_gradient,
    "LeakyRelu": _leaky_relu,
    "LeakyReluGrad": _leaky_relu_gradient,
    "FusedBatchNormV3": _batch_norm,
    "FusedBatchNormGradV3": _batch_norm_gradient,
}
