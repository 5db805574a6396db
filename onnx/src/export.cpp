#include <onnx/checker.h>

#include "departure.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/text.hpp"
#include "model_writer.hpp"

namespace lockstep::detail {
namespace {

constexpr std::int64_t opset = 17;
/// The oldest that has this opset, whichever the library would write.
constexpr std::int64_t ir_version = 8;

}  // namespace

void write_onnx(const std::filesystem::path& path, const OnnxOptions& options, const StepCall& call,
                const Names& input_names, Line line) {
  const Site site{{}, line};
  if (context().step != 0) fail(export_name, "cannot be called inside a step", site);
  NameSet names;
  Names inputs;
  for (const std::string& name : input_names) inputs.push_back(names.unique(name, "input"));
  const FreeStep step(call, inputs, options, line);
  Fit fit = fit_sizes(step);
  hold_against_traces(step, fit);
  onnx::ModelProto model;
  model.set_ir_version(ir_version);
  model.set_producer_name("lockstep");
  model.set_producer_version(LOCKSTEP_VERSION);
  model.add_opset_import()->set_version(opset);
  model.mutable_graph()->set_name("step");
  write_graph(step, fit, inputs, names, *model.mutable_graph());
  if (model.ByteSizeLong() > INT32_MAX) {
    fail(export_name, text("the model has ", model.ByteSizeLong(), " bytes, and an ONNX file holds at most 2 GiB"),
         site);
  }
  try {
    onnx::checker::check_model(model);
  } catch (const onnx::checker::ValidationError& error) {
    fail(export_name, text("ONNX's checker refuses the model: ", printable(error.what())), site);
  }
  write_file(path, model.SerializeAsString());
}

}  // namespace lockstep::detail
