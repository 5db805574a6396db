#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lockstep/named.hpp"

namespace lockstep::io {

struct Unpacked {
  /// As if the module were built like ours.
  std::string key;
  Tensor value;
  /// Its name in the file.
  std::string origin;
  /// Whether it is an LSTM's two biases, which a cell with one adds.
  bool summable = false;
};

/// Takes apart and renames the tensors of PyTorch's LSTM, GRU, their cells, MultiheadAttention and spectral norm. The
/// layouts stay PyTorch's. A module is left as it is where the model `takes` its tensors under their own names.
std::vector<Unpacked> unpack_modules(const Named& stored, const std::function<bool(const std::string& key)>& takes);

}  // namespace lockstep::io
