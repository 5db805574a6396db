#pragma once

#include <cstdint>
#include <filesystem>

#include "lockstep/io/safetensors.hpp"
#include "lockstep/model.hpp"

// Layers make their variables on first use, so build the steps before loading:
//
//   train.build(loader.batch(0));
//   std::int64_t step = std::filesystem::exists(path) ? load_checkpoint(path, model) : 0;
//   for (; step < steps; ++step) train(loader.batch(step));
//   save_checkpoint(path, model, step);
//
// A load that does not fit lists every missing, extra and misshapen name, and changes nothing.
namespace lockstep {

struct Checkpoint {
  /// By `Variable::name`.
  Named state;
  /// How many steps had run, which is also the number of the next batch.
  std::int64_t step = 0;
  std::uint64_t seed = 0;
  /// The caller's own.
  Metadata notes;
  /// Which arithmetic made it. Training goes on with the bits of an unbroken run only under the same one.
  int arithmetic = 1;
  /// Whether a `WeightAverage` had exchanged the weights and their averages, so that training cannot resume from it.
  bool averaged = false;
};

/// Saves every variable of the model as safetensors, whole or not at all.
void save_checkpoint(const std::filesystem::path& path, const Model& model, std::int64_t step,
                     const Metadata& notes = {});

Checkpoint read_checkpoint(const std::filesystem::path& path);

/// Restores every variable, and returns the step. The model must have the seed of the one that was saved, since its
/// random numbers depend on it.
std::int64_t load_checkpoint(const std::filesystem::path& path, Model& model);

/// Saves only the parameters and moving statistics of `module`, for `load_weights`.
void save_weights(const std::filesystem::path& path, const Module& module);

/// Restores only the parameters and moving statistics of `module`, which may be a whole model or a part of one, from a
/// checkpoint or from a step of a record. The seed does not matter, and the library's layers need not have run.
void load_weights(const std::filesystem::path& path, Module& module);

}  // namespace lockstep
