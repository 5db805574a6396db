#include "plan/loop_kernel.hpp"

#include <algorithm>
#include <cstring>
#include <list>

#include "plan/plan.hpp"

namespace lockstep::detail {
namespace {

std::size_t aligned(std::size_t bytes) { return (bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment; }

/// Memory for a number of rounds that is not known beforehand. It is given back as a whole.
class Store {
 public:
  /// `expected` is how many such pieces are about to be taken, or 0.
  std::byte* take(std::size_t bytes, std::size_t expected) {
    constexpr std::size_t least_block = 64 << 10;
    constexpr std::size_t most_growth = 32 << 20;
    if (blocks_.empty() || used_ + bytes > blocks_.back().size()) {
      const std::size_t grown = blocks_.empty() ? least_block : std::min(2 * blocks_.back().size(), most_growth);
      blocks_.emplace_back(std::max(bytes * std::max<std::size_t>(expected, 1), grown));
      used_ = 0;
    }
    return blocks_.back().data() + std::exchange(used_, used_ + bytes);
  }

 private:
  std::list<Buffer> blocks_;
  std::size_t used_ = 0;
};

thread_local std::list<Store> stores;
/// That of the innermost running loop that saves values.
thread_local constinit Store* current_store = nullptr;

/// The start of what one round has saved. The rounds are linked in the order in which they ran.
struct SavedRound {
  SavedRound* previous;
  SavedRound* next;
};

/// The bytes of a value of `record_type`.
struct Record {
  std::int64_t rounds = 0;
  SavedRound* first = nullptr;
  SavedRound* last = nullptr;
  Store* store = nullptr;
};

Record record_at(const void* address) {
  Record record;
  std::memcpy(static_cast<void*>(&record), address, sizeof record);
  return record;
}

/// Where a result lies in a saved round; past the last result, its whole size.
std::size_t saved_offset(const Body& body, std::size_t result) {
  std::size_t offset = aligned(sizeof(SavedRound));
  for (std::size_t earlier = body.outputs; earlier < result; ++earlier)
    offset += aligned(body.graph.results[earlier].type.bytes());
  return offset;
}

class PlannedLoop {
 public:
  PlannedLoop(const Body& body, bool record_is_saved)
      : rounds_(body.rounds),
        follows_(body.follows),
        condition_(body.condition),
        record_is_saved_(record_is_saved),
        plan_(plan_memory(schedule_body(body))),
        scratch_bytes_(aligned(plan_.arena_bytes)) {
    for (std::size_t input = 0; input < body.feeds.size(); ++input) {
      const auto& [kind, source, value] = body.feeds[input];
      Input& own = inputs_.emplace_back(Input{kind});
      if (kind == Feed::Kind::slice) own.position = position_for(body.graph.inputs[input].type);
      if (kind != Feed::Kind::saved) continue;
      own.offset = saved_offset(*source, source->saved.at(value));
      own.backwards = source->rounds.reverse != rounds_.reverse;
    }
    for (std::size_t result = 0; result < body.graph.results.size(); ++result) {
      if (result < body.outputs) {
        outputs_.push_back(position_for(body.graph.results[result].type));
      } else {
        saved_offsets_.push_back(saved_offset(body, result));
      }
    }
    saved_bytes_ = saved_offset(body, body.graph.results.size());
  }

  std::size_t scratch_bytes() const { return scratch_bytes_; }

  void run(const Operands& operands) const {
    const std::size_t parts = plan_.graph.variables.size();
    Memory memory{operands.scratch};
    memory.inputs.resize(inputs_.size());
    memory.results.resize(plan_.graph.results.size());
    for (std::size_t part = 0; part < parts; ++part) {
      auto* state = memory.variables.emplace_back(operands.output<std::byte>(part));
      if (state != operands.inputs[part])
        std::memcpy(state, operands.inputs[part], plan_.graph.variables[part].type.bytes());
    }
    Record record;
    if (!saved_offsets_.empty()) record.store = record_is_saved_ ? current_store : &stores.emplace_back();
    const Override<Store*> saving(current_store, record.store);
    std::vector<SavedRound*> sources(inputs_.size());
    const std::optional<std::int64_t> count = count_of(operands);
    for (; count ? record.rounds < *count : *memory.variables[condition_] != std::byte{0}; ++record.rounds) {
      const auto place =
          static_cast<std::size_t>(rounds_.reverse ? count.value_or(0) - 1 - record.rounds : record.rounds);
      for (std::size_t input = 0; input < inputs_.size(); ++input)
        memory.inputs[input] = fed(inputs_[input], operands.inputs[parts + input], place, sources[input], memory.arena);
      for (std::size_t output = 0; output < outputs_.size(); ++output) {
        const auto [bytes, staging] = outputs_[output];
        memory.results[output] =
            staging ? memory.arena + *staging : operands.output<std::byte>(parts + output) + place * bytes;
      }
      if (record.store != nullptr) add_round(record, count.value_or(record.rounds) - record.rounds, memory);
      run_tasks(plan_, memory, record.rounds == 0);
      for (std::size_t output = 0; output < outputs_.size(); ++output) {
        if (const auto [bytes, staging] = outputs_[output]; staging)
          std::memcpy(operands.output<std::byte>(parts + output) + place * bytes, memory.arena + *staging, bytes);
      }
    }
    std::memcpy(operands.outputs[parts + outputs_.size()], &record, sizeof record);
  }

 private:
  /// One position of a sequence. Kernels need aligned operands, so one of an odd size goes through scratch memory.
  struct Position {
    std::size_t bytes = 0;
    std::optional<std::size_t> staging;
  };
  struct Input {
    Feed::Kind kind;
    Position position;
    std::size_t offset = 0;
    bool backwards = false;
  };

  Position position_for(const Type& type) {
    const std::size_t bytes = type.bytes();
    if (bytes == aligned(bytes)) return {bytes};
    return {bytes, std::exchange(scratch_bytes_, scratch_bytes_ + aligned(bytes))};
  }

  /// Nothing if the state decides.
  std::optional<std::int64_t> count_of(const Operands& operands) const {
    const std::size_t last = plan_.graph.variables.size() + inputs_.size();
    if (rounds_.kind == Rounds::Kind::scan) return rounds_.count;
    if (follows_) return record_at(operands.inputs[last]).rounds;
    if (rounds_.kind == Rounds::Kind::branch) return *operands.input<bool>(last) ? 1 : 0;
    return std::nullopt;
  }

  /// `source` is the saved round that it came from the last time, or null.
  static const std::byte* fed(const Input& input, const void* operand, std::size_t place, SavedRound*& source,
                              std::byte* scratch) {
    if (input.kind == Feed::Kind::saved) {
      const Record record = record_at(operand);
      if (source == nullptr) {
        source = input.backwards ? record.last : record.first;
      } else {
        source = input.backwards ? source->previous : source->next;
      }
      return reinterpret_cast<const std::byte*>(source) + input.offset;
    }
    const auto [bytes, staging] = input.position;
    const std::byte* address = static_cast<const std::byte*>(operand) + place * bytes;
    return staging ? static_cast<const std::byte*>(std::memcpy(scratch + *staging, address, bytes)) : address;
  }

  void add_round(Record& record, std::int64_t expected, Memory& memory) const {
    std::byte* start = record.store->take(saved_bytes_, static_cast<std::size_t>(expected));
    auto* round = new (start) SavedRound{record.last, nullptr};
    (record.last == nullptr ? record.first : record.last->next) = round;
    record.last = round;
    for (std::size_t saved = 0; saved < saved_offsets_.size(); ++saved)
      memory.results[outputs_.size() + saved] = start + saved_offsets_[saved];
  }

  Rounds rounds_;
  bool follows_;
  std::size_t condition_;
  bool record_is_saved_;
  Plan plan_;
  /// The plan's arena comes first.
  std::size_t scratch_bytes_;
  std::vector<Input> inputs_;
  std::vector<Position> outputs_;
  std::vector<std::size_t> saved_offsets_;
  std::size_t saved_bytes_ = 0;
};

}  // namespace

Kernel loop_kernel(const Body& body, bool record_is_saved) {
  const auto loop = std::make_shared<const PlannedLoop>(body, record_is_saved);
  Kernel kernel{.run = [loop](const Operands& operands) { loop->run(operands); },
                .scratch_bytes = loop->scratch_bytes()};
  for (std::size_t part = 0; part < body.graph.variables.size(); ++part) kernel.overwrites.push_back({part, part});
  return kernel;
}

Kernel release_kernel() {
  return {.run = [](const Operands& operands) {
    stores.remove_if(
        [released = record_at(operands.inputs[0]).store](const Store& store) { return &store == released; });
  }};
}

SavedValuesScope::~SavedValuesScope() { stores.clear(); }

}  // namespace lockstep::detail
