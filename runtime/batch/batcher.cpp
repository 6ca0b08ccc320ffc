#include "runtime/batch/batcher.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/streaming.h"
#include "core/base/text.h"

namespace runner {

/// What is known about items of one set of shapes.
struct Batcher::Shapes {
  Digest key;
  Plan plan;
  Index picture_bytes = 0;  ///< To allow for each item of a batch.
  bool needs_host_steps = false;
};

struct Batcher::Lane {
  enum class State : std::uint8_t { Free, Preparing, Open, Sealed, Retired };

  explicit Lane(DevicePool::Member& owner) : member(owner) {}

  DevicePool::Member& member;
  State state = State::Free;
  Plan plan;
  std::unique_ptr<CompiledGraph> graph;
  std::vector<Finished> waiting;  ///< One for each place that is taken.
  Index picture_bytes = 0;        ///< Reserved so far.
  int copying = 0;                ///< Threads that have a place here, and haven't filled it yet.
  std::condition_variable ready;
  std::jthread thread;
};

namespace {

constexpr std::size_t kRememberedShapes = 16;
/// More copies than this only lengthen start-up, since these already fill a GPU's waves.
constexpr Index kMostAutomaticCopies = 16;

/// Pictures vary, and more room for them takes a new plan.
Index with_headroom(Index picture_bytes) {
  return std::max(picture_bytes, std::min(picture_bytes * 3 / 2, kMostBatchPictureBytes));
}

Digest key_of(std::span<const Feed> item) {
  Hasher hasher;
  for (const Feed& feed : item) hasher.add(feed.type.shape, feed.picture.has_value());
  return hasher.finish();
}

/// Of the largest picture, so that an item has the same place in every picture input.
Index picture_bytes_of(std::span<const Feed> item) {
  Index bytes = 0;
  for (const Feed& feed : item) bytes = std::max<Index>(bytes, feed.picture ? std::ssize(*feed.picture->pixels) : 0);
  return round_up(bytes, 64);
}

/// On the shapes that a model itself declares, the fault is the model's, and no other item will do better.
[[noreturn]] void fail_to_trace(const Model& model, std::span<const Feed> item, const Error& error) {
  std::vector<std::string> changes;
  for (std::size_t i = 0; i < item.size(); ++i) {
    const ModelInput& input = model.summary().inputs[i];
    if (item[i].type.shape == input.shape) continue;
    changes.push_back(
        format("{} for '{}' ({})", to_string(item[i].type.shape), input.name, describe_shape(input.shape)));
  }
  const std::string path = model.summary().path;
  if (changes.empty()) throw LastingError(error.about(path));
  throw error.about(format("{} can't take {}", path, join(changes)));
}

void copy_in(CompiledGraph& graph, std::span<const Feed> item, Index place, Index first_byte) {
  std::size_t input = 0;
  for (const Feed& feed : item) {
    if (!feed.picture) {
      graph.write_input(input++, feed.tensor, place);
      continue;
    }
    stream_bytes(std::as_bytes(std::span(*feed.picture->pixels)), &graph.input(input++)[first_byte]);
    PictureFrame frame = feed.picture->frame;
    frame.first_byte = static_cast<std::int32_t>(first_byte);
    std::memcpy(&graph.input(input++)[place * sizeof frame], &frame, sizeof frame);
  }
}

/// A short batch computes on its empty places too. Later they hold earlier items, which is as harmless as zeros.
void clear_places(CompiledGraph& graph, const BatchPlan& plan) {
  for (std::size_t i = 0; i < plan.graph.inputs.size(); ++i) {
    const bool holds_pixels = std::ssize(graph.input(i)) == plan.picture_capacity;  // An empty frame reads none.
    if (!holds_pixels) std::ranges::fill(graph.input(i), std::byte{0});
  }
}

std::vector<Outcome> run_batch(CompiledGraph& graph, const BatchPlan& plan, std::size_t items) {
  std::vector<Outcome> outcomes(items, {.orders = plan.output_orders});
  if (plan.size == 1) {
    graph.submit();
    outcomes.front().outputs = graph.collect();
    return outcomes;
  }
  Executable& executable = graph.executable();
  executable.submit();
  const bool overflowed = !executable.wait().overflowing_layer.empty();
  for (std::size_t place = 0; place < items; ++place) {
    outcomes[place].must_run_alone = overflowed;
    if (overflowed) continue;
    std::vector<Tensor>& outputs = outcomes[place].outputs;
    for (const TensorType& type : plan.output_types) {
      const std::byte* all = executable.output(outputs.size()).data();
      const std::span<std::byte> bytes = outputs.emplace_back(type).bytes();
      std::copy_n(all + place * bytes.size(), bytes.size(), bytes.data());
    }
  }
  return outcomes;
}

}  // namespace

Batcher::Batcher(const Model& model, std::vector<std::string> wanted, const DevicePool& devices, BatchSettings settings)
    : model_(model), wanted_(std::move(wanted)), devices_(devices), settings_(std::move(settings)) {}

Batcher::~Batcher() {
  {
    const Lock lock(mutex_);
    closing_ = true;
    for (Lane& lane : lanes_) lane.ready.notify_one();
  }
  for (Lane& lane : lanes_) lane.thread = {};
}

Batcher::Plan Batcher::plan_for(std::span<const Feed> item) {
  const Digest key = key_of(item);
  const Index bytes = picture_bytes_of(item);
  const Lock lock(plans_mutex_);
  auto found = std::ranges::find(shapes_, key, &Shapes::key);
  if (found == shapes_.end()) found = shapes_.insert(found, {.key = key});
  shapes_.splice(shapes_.begin(), shapes_, found);
  if (shapes_.size() > kRememberedShapes) shapes_.pop_back();

  Shapes& shapes = shapes_.front();
  if (shapes.needs_host_steps || (shapes.plan && bytes <= shapes.plan->picture_capacity)) return shapes.plan;
  shapes.picture_bytes = std::max(shapes.picture_bytes, settings_.size > 1 ? with_headroom(bytes) : bytes);
  const Index copies = settings_.automatic ? std::min(settings_.size, kMostAutomaticCopies) : settings_.size;
  try {
    shapes.plan =
        std::make_shared<BatchPlan>(plan_batch(model_, wanted_, item, {settings_.size, copies, shapes.picture_bytes}));
    if (settings_.explain && settings_.size > 1) {
      settings_.explain(format("batches of {}, {}", shapes.plan->size,
                               shapes.plan->as_copies ? "as copies of the model" : "along the model's batch axis"));
    }
  } catch (const NeedsRunTimeValues& need) {
    if (settings_.explain) settings_.explain(format("{} is a host step, so items run one at a time", need.layer));
    shapes.needs_host_steps = true;
  } catch (const Error& error) {
    if (error.fault() != Fault::BadInput) throw;
    fail_to_trace(model_, item, error);
  }
  return shapes.plan;
}

void Batcher::shrink_batches_below(Index size) {
  const Lock lock(plans_mutex_);
  if (settings_.size < size) return;
  settings_.size = size / 2;
  shapes_.clear();
}

/// A batch had room for only `items` pictures, so later ones get more.
void Batcher::note_shortage(const Plan& plan, Index items) {
  const Lock lock(plans_mutex_);
  const auto found = std::ranges::find(shapes_, plan, &Shapes::plan);
  if (found == shapes_.end() || plan->picture_capacity >= kMostBatchPictureBytes) return;
  found->picture_bytes = with_headroom(plan->picture_capacity / items);
  found->plan.reset();
}

void Batcher::add(std::span<const Feed> item, Finished finished) {
  const Index bytes = picture_bytes_of(item);
  Lock lock(mutex_, std::defer_lock);
  Lane* lane = nullptr;
  while (lane == nullptr) {
    if (lock) lock.unlock();
    const Plan plan = plan_for(item);
    if (!plan) return finished(run_alone(item));
    lock.lock();
    lane = lane_with_room(lock, plan, bytes);
  }
  const Index place = std::ssize(lane->waiting);
  const Index first_byte = std::exchange(lane->picture_bytes, lane->picture_bytes + bytes);
  lane->waiting.push_back(std::move(finished));
  ++lane->copying;
  if (place + 1 == lane->plan->size) seal_open_lane();
  lock.unlock();
  copy_in(*lane->graph, item, place, first_byte);
  lock.lock();
  if (--lane->copying == 0 && lane->state == Lane::State::Sealed) lane->ready.notify_one();
}

/// Gives null if the plan may be out of date, and should be asked for again.
Batcher::Lane* Batcher::lane_with_room(Lock& lock, const Plan& plan, Index picture_bytes) {
  if (lanes_.empty()) {
    for (int i = 0; i < settings_.lanes_per_device; ++i) {
      for (const auto& member : devices_.members()) lanes_.emplace_back(*member);
    }
  }
  while (true) {
    if (open_ != nullptr && open_->plan == plan) {
      if (open_->picture_bytes + picture_bytes <= plan->picture_capacity) return open_;
      note_shortage(plan, std::ssize(open_->waiting));
      seal_open_lane();
      return nullptr;
    }
    const auto is_free = [](const Lane& lane) { return lane.state == Lane::State::Free; };
    auto lane = std::ranges::find_if(lanes_, [&](const Lane& each) { return is_free(each) && each.plan == plan; });
    if (lane != lanes_.end()) {
      seal_open_lane();
      lane->state = Lane::State::Open;
      lanes_.splice(lanes_.end(), lanes_, lane);  // Lanes take turns, and so do their devices.
      lane_freed_.notify_all();
      return open_ = &*lane;
    }
    lane = std::ranges::find_if(lanes_, is_free);
    if (lane == lanes_.end()) {
      seal_open_lane();
      lane_freed_.wait(lock);
      return nullptr;
    }
    if (!prepare(lock, *lane, plan)) return nullptr;
  }
}

bool Batcher::prepare(Lock& lock, Lane& lane, const Plan& plan) {
  lane.state = Lane::State::Preparing;
  lane.plan.reset();
  lock.unlock();
  std::exception_ptr failure;
  bool too_large = false;
  try {
    const Lock compiling(lane.member.mutex);
    // Weights last as long as some graph uses them, so the old graph outlives the making of the new.
    const std::unique_ptr<CompiledGraph> old = std::move(lane.graph);
    lane.graph = lane.member.engine.compile(plan->graph);
    if (plan->size > 1) clear_places(*lane.graph, *plan);
  } catch (const Error& error) {
    failure = std::current_exception();
    too_large = error.fault() != Fault::Mismatch && error.fault() != Fault::Internal;
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  lane.state = Lane::State::Free;
  lane_freed_.notify_all();
  if (!failure) {
    lane.plan = plan;
    if (!lane.thread.joinable()) lane.thread = std::jthread([this, &lane] { serve(lane); });
    return true;
  }
  if (too_large && std::ranges::count(lanes_, plan, &Lane::plan) > 0) {
    lane.state = Lane::State::Retired;  // Another lane has it, so there is just no room for one more.
  } else if (too_large && settings_.automatic && plan->size > 1) {
    shrink_batches_below(plan->size);
  } else {
    std::rethrow_exception(failure);
  }
  return false;
}

void Batcher::seal_open_lane() {
  if (open_ == nullptr) return;
  open_->state = Lane::State::Sealed;
  std::exchange(open_, nullptr)->ready.notify_one();
}

void Batcher::flush() {
  const Lock lock(mutex_);
  seal_open_lane();
}

void Batcher::serve(Lane& lane) {
  Lock lock(mutex_);
  while (true) {
    lane.ready.wait(lock, [&] { return closing_ || (lane.state == Lane::State::Sealed && lane.copying == 0); });
    if (closing_) return;
    std::vector<Finished> waiting = std::exchange(lane.waiting, {});
    lock.unlock();
    std::vector<Outcome> outcomes;
    try {
      outcomes = run_batch(*lane.graph, *lane.plan, waiting.size());
    } catch (...) {
      outcomes.assign(waiting.size(), {.failure = std::current_exception()});
    }
    for (std::size_t place = 0; place < waiting.size(); ++place) waiting[place](std::move(outcomes[place]));
    waiting.clear();
    lock.lock();
    lane.state = Lane::State::Free;
    lane.picture_bytes = 0;
    lane_freed_.notify_all();
  }
}

Outcome Batcher::run_alone(std::span<const Feed> item) {
  DevicePool::Member& member = *devices_.members()[next_device_++ % devices_.members().size()];
  const Lock lock(member.mutex);
  Model::Result result = member.session.run(to_tensors(item, member.engine));
  return {std::move(result.outputs), std::move(result.trace.output_orders)};
}

}  // namespace runner
