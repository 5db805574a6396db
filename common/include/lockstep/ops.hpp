#pragma once

#include "lockstep/grad.hpp"
#include "lockstep/ops/along_axis.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/attention.hpp"
#include "lockstep/ops/convolution.hpp"
#include "lockstep/ops/functions.hpp"
#include "lockstep/ops/matmul.hpp"
#include "lockstep/ops/normalization.hpp"
#include "lockstep/ops/reductions.hpp"
#include "lockstep/ops/resampling.hpp"
#include "lockstep/ops/shaping.hpp"
#include "lockstep/ops/transformer.hpp"
