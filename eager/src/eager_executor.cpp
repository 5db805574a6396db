#include "lockstep/detail/eager_executor.hpp"

#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/compute.hpp"

namespace lockstep::detail {
namespace {

class UpdateInPlace {
 public:
  /// Allocates all that `run` needs.
  UpdateInPlace(const Update& update, const Site& site) : variables_(&update.state), caller_{update.op.name(), site} {
    const Types types = update.input_types();
    kernel_ = prepared_kernel(update.op, types, TypeSpan(types).first(update.state.size()));
    addresses_.reserve(types.size());
    buffers_.reserve(update.state.size());
    for (const Variable& variable : update.state) {
      addresses_.push_back(buffers_.emplace_back(unshared(state_of(variable).buffer))->data());
      caller_.bytes += 2 * variable.type().bytes();
    }
    for (const Tensor& other : update.others) {
      addresses_.push_back(data_of(other).buffer->data());
      caller_.bytes += other.type().bytes();
    }
  }

  void run() const {
    run_kernel(*kernel_, {addresses_.data(), addresses_.data(), nullptr}, caller_);
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      buffers_[index]->forget_packed();
      state_of((*variables_)[index]).buffer = buffers_[index];
    }
  }

 private:
  const Variables* variables_;
  KernelCaller caller_;
  std::shared_ptr<const Kernel> kernel_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::vector<void*> addresses_;
};

}  // namespace

EagerExecutor::~EagerExecutor() {
  if (committed_) return;
  for (auto& [state, access] : accesses_) {
    if (access.first_value) state->buffer = std::move(access.first_value);
  }
  for (const auto& [setting, value] : first_settings_) *setting = value;
}

EagerExecutor::Access& EagerExecutor::up_to_date(const Variable& variable) {
  Access& access = accesses_[TensorAccess::of(variable)];
  if (!access.deferred) return access;
  const auto place = *access.deferred;
  const Deferred deferred = std::move(*place);
  deferred_.erase(place);
  for (const Variable& each : deferred.update.state) accesses_.at(TensorAccess::of(each)).deferred.reset();
  // The executors above have seen the update already.
  const Override<Executor*> on_top(context().executor, this);
  const Override<Site> at_update(context().site, deferred.site);
  const Override<bool> pinned(context().pinned, true);
  Executor::update(deferred.update);  // NOLINT(bugprone-parent-virtual-call)
  return access;
}

EagerExecutor::Access& EagerExecutor::for_writing(const Variable& variable) {
  Access& access = up_to_date(variable);
  if (!access.locked_for_writing) locks_.write(state_of(variable), access.read);
  access.locked_for_writing = true;
  return access;
}

Tensor EagerExecutor::read(const Variable& variable) {
  Access& access = up_to_date(variable);
  if (!access.read && !access.locked_for_writing) {
    locks_.read(state_of(variable));
    access.read = true;
  }
  return StackedExecutor::read(variable);
}

void EagerExecutor::write(const Variable& variable, const Tensor& value) {
  Access& access = for_writing(variable);
  if (!access.first_value) access.first_value = state_of(variable).buffer;
  StackedExecutor::write(variable, value);
}

void EagerExecutor::update(const Update& update) {
  update.check();
  std::vector<Access*> written;
  written.reserve(update.state.size());
  for (const Variable& variable : update.state) written.push_back(&for_writing(variable));
  Deferred deferred{update, context().site};
  // Their history would keep the whole tape alive.
  for (Tensor& other : deferred.update.others) other = make_tensor(other.type(), data_of(other).buffer, context().step);
  const auto position = deferred_.insert(deferred_.end(), std::move(deferred));
  for (Access* access : written) access->deferred = position;
}

void EagerExecutor::write_setting(const Setting& setting, std::int64_t value) {
  first_settings_.try_emplace(setting, *setting);
  StackedExecutor::write_setting(setting, value);
}

void EagerExecutor::enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) {
  if (building_.mutex() != nullptr && !building_) building_.lock();
  StackedExecutor::enter_layer(layer, phase, input);
}

void EagerExecutor::commit() {
  std::vector<UpdateInPlace> ready;
  ready.reserve(deferred_.size());
  for (const auto& [update, site] : deferred_) ready.emplace_back(update, site);
  for (const UpdateInPlace& update : ready) update.run();
  committed_ = true;
}

}  // namespace lockstep::detail
