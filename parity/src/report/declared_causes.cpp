#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "lockstep/detail/text.hpp"
#include "report/build.hpp"

namespace lockstep::parity {
namespace {

using detail::text;

/// A setting's name in a report and in each framework, where that is not its key. "-" is none at all.
struct Spelling {
  std::string_view key;
  std::string_view subject;
  std::string_view pytorch;
  std::string_view keras;
};

constexpr std::array<Spelling, 14> spellings{{
    {"beta1", "beta1", "betas[0]", "beta_1"},
    {"beta2", "beta2", "betas[1]", "beta_2"},
    {"dampening", "dampening", "dampening", "-"},
    {"dilation", "dilation", "dilation", "dilation_rate"},
    {"epsilon", "epsilon", "eps", "epsilon"},
    {"epsilon_place", "place of epsilon", "-", "-"},
    {"l2", "L2 penalty", "weight_decay", "-"},
    {"learning_rate", "learning rate", "lr", "learning_rate"},
    {"rate", "rate", "p", "rate"},
    {"rho", "rho", "alpha", "rho"},
    {"slope", "slope", "negative_slope", "negative_slope"},
    {"stored_variance", "stored variance", "-", "-"},
    {"stride", "stride", "stride", "strides"},
    {"weight_decay", "weight decay", "AdamW's weight_decay", "weight_decay"},
}};

Spelling spelling_of(std::string_view key) {
  const auto* found = std::ranges::find(spellings, key, &Spelling::key);
  return found == spellings.end() ? Spelling{key, key, key, key} : *found;
}

std::string owner_of(const std::string& kind) {
  if (kind == "adam") return "Adam's ";
  if (kind == "sgd") return "SGD's ";
  return kind == "rmsprop" ? "RMSprop's " : "";
}

std::string side_name(std::string_view side, const std::string& framework) {
  return text("on the ", side, framework == "pytorch" ? " (PyTorch)" : framework == "keras" ? " (Keras)" : "");
}

/// Joins what each side could do, where it can do anything.
std::string either(const Both<std::string>& frameworks, const std::string& left, const std::string& right) {
  std::vector<std::string> ways;
  if (!right.empty()) ways.push_back(text(right, ' ', side_name("right", frameworks.right)));
  if (!left.empty()) ways.push_back(text(left, ' ', side_name("left", frameworks.left)));
  return ways.empty() ? "Make the two the same." : text("Use ", detail::join(ways, ", or "), '.');
}

std::string assignment(const std::string& framework, const std::string& kind, const std::string& key,
                       DeclaredValue value) {
  if (value.text == "true" || value.text == "false") value.text = value.number == 0 ? "False" : "True";
  if (framework == "keras") {
    return spelling_of(key).keras == "-" ? "" : text(spelling_of(key).keras, '=', value.text);
  }
  if (value.text == "cumulative") return "momentum=None";
  if (framework == "pytorch" && kind == "batch_norm" && key == "momentum") {
    value.text = text(std::round((1 - value.number) * 1e12) / 1e12);
  }
  return spelling_of(key).pytorch == "-" ? "" : text(spelling_of(key).pytorch, '=', value.text);
}

std::string setting_advice(const Declared& declared) {
  const std::string& kind = declared.owner;
  const std::string& key = declared.setting;
  if (key == "stored_variance") {
    return "PyTorch stores the variance over n - 1 and Keras over n, and neither has a setting for it: leave it out "
           "with --ignore '*/moving_variance'.";
  }
  if (key == "epsilon_place") {
    return "Neither PyTorch nor Keras has a setting for where epsilon is added: check the rest of the port with SGD.";
  }
  if (key == "padding") {
    return "These are the amounts before and after each axis. Keras's \"same\" puts an odd one at the end; "
           "ZeroPadding2D before \"valid\" pads as PyTorch does.";
  }
  const auto& [left_framework, right_framework] = declared.frameworks;
  const bool reversed = kind == "batch_norm" && key == "momentum" && left_framework != right_framework;
  return either(declared.frameworks, assignment(left_framework, kind, key, declared.values.right),
                assignment(right_framework, kind, key, declared.values.left)) +
         (reversed ? " PyTorch's momentum is the share replaced, Keras's the share kept." : "");
}

std::string value_text(const std::string& kind, const std::string& key, const DeclaredValue& value) {
  if (key != "epsilon_place") return value.text;
  if (kind == "adam") return value.text == "root" ? "before the bias correction" : "after the bias correction";
  return value.text == "root" ? "outside the root" : "inside the root";
}

/// How to put a batch norm or a dropout into the other side's phase.
std::string way_into(const Declared& declared, Which side) {
  const bool keras = declared.frameworks[side] == "keras";
  if (declared.values[opposite(side)].text == "eval") return keras ? "training=False" : "eval()";
  return !keras ? "train()" : declared.owner == "batch_norm" ? "training=True and a trainable layer" : "training=True";
}

std::string output_advice(const Declared& declared) {
  std::string advice =
      text("Look at this layer's arguments, and at what happens between it and ",
           declared.names.empty() ? "the inputs" : text(declared.names.front(), ", whose output agrees"), '.');
  if (declared.flattened == 0) return advice;
  return text(
      advice, " The recorder took PyTorch's input for ",
      declared.flattened == 1 ? "plain features" : text("a flattened image of ", declared.flattened, " channels"),
      "; if that is wrong, pass layouts={\"", declared.owner, "\": Flattened(CHANNELS)}.");
}

}  // namespace

Cause cause_of(const Declared& declared) {
  using Kind = Declared::Kind;
  const DeclaredValue& left = declared.values.left;
  const DeclaredValue& right = declared.values.right;
  const auto told = [](CauseKind kind, std::string subject, const Both<std::string>& values, std::string advice) {
    return Cause{.kind = kind,
                 .subject = std::move(subject),
                 .left = values.left,
                 .right = values.right,
                 .advice = std::move(advice)};
  };
  const Both<std::string> texts{left.text, right.text};
  const Both<std::string> counts{text(left.number, " per step"), text(right.number, " per step")};
  const Which lacking = left.number == 0 ? Which::left : Which::right;
  const auto where = [&](const char* has, const char* lacks) {
    return lacking == Which::left ? Both<std::string>{lacks, has} : Both<std::string>{has, lacks};
  };
  switch (declared.kind) {
    case Kind::setting:
      return told(
          CauseKind::attribute, text(owner_of(declared.owner), spelling_of(declared.setting).subject),
          {value_text(declared.owner, declared.setting, left), value_text(declared.owner, declared.setting, right)},
          setting_advice(declared));
    case Kind::phase:
      return told(CauseKind::phase, "phase", texts,
                  either(declared.frameworks, way_into(declared, Which::left), way_into(declared, Which::right)));
    case Kind::statistics_moved:
      return told(CauseKind::state_write, "moving statistics", where("updated", "never updated"),
                  text("Only the ", opposite(lacking), " updates them: the layer on the ", lacking,
                       declared.setting.empty() ? " may be in eval, or not called."
                                                : " has a momentum that keeps them as they are."));
    case Kind::statistics_updates:
      return told(CauseKind::state_write, "updates of the moving statistics", counts,
                  "Call the layer in training as often on both sides.");
    case Kind::parameter_updates:
      return told(CauseKind::state_write, "updates of the parameter", counts,
                  "Update it as often on both sides; on one it may be frozen, or get no gradient.");
    case Kind::optimizer:
      return told(CauseKind::structure, "optimizer", texts, "Use the same optimizer on both sides.");
    case Kind::layer: return told(CauseKind::structure, "layer", texts, "Use the same layer.");
    case Kind::output: return told(CauseKind::structure, "output", texts, output_advice(declared));
    case Kind::dropout_mask:
      return told(CauseKind::random, "dropout mask", {"its own draw", "its own draw"},
                  "Set the rate to 0 on both sides for the check, or draw the masks outside and pass them as inputs.");
    case Kind::replaced_batch:
      return told(CauseKind::data, "batch", {"its own", "its own"},
                  "The runs load other batches: compare their data, its scaling, its order and the seeds.");
    case Kind::replaced_state:
      return told(CauseKind::initial_state, "first values", {"its own", "its own"},
                  "The runs start from other values: compare their initializers and seeds.");
    case Kind::name: break;
  }
  return told(CauseKind::structure, "name", where("present", "missing"),
              declared.names.empty()
                  ? "Add it to the other side, or ignore it."
                  : text("Rename or ignore it; the other side's nearest: ", detail::join(declared.names), '.'));
}

}  // namespace lockstep::parity
