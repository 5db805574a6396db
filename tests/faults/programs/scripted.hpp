#pragma once

#include "faults/programs/models.hpp"
#include "faults/programs/script.hpp"
#include "lockstep/step.hpp"

// What the specimens share.
namespace lockstep::faults {

using Memory = Part::Memory;

inline constexpr std::int64_t batch_size = 6;

template <class Derived>
struct Network : Layer<Derived> {
  Network(Script& given) : script(given) {}

  Script& script;
};

/// A program with one step, `learn`.
class Scripted : public Subject {
 public:
  Scripted(const parity::Setup& given, const Version& version) : Subject(given), script(version) {}

  void train(const Named& batch) override { losses = step_(batch, stage = script.advance()); }

 protected:
  virtual Named learn(const Named& batch) = 0;

  Script script;
  std::int64_t stage = 0;

 private:
  Step<Named(const Named&, std::int64_t)> step_{[this](const Named& batch, std::int64_t) { return learn(batch); },
                                                {.mode = setup.mode, .name = "learn"}};
};

template <class Derived>
std::unique_ptr<Subject> make(const parity::Setup& setup, const Version& version) {
  return std::make_unique<Derived>(setup, version);
}

}  // namespace lockstep::faults
