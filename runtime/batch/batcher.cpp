#include "runtime/batch/batcher.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/base/error.h"
#include "core/base/streaming.h"

namespace runner {
namespace {

/// A group starts, full or not, once this much has been added since it opened. That bounds what waits in groups, and
/// the results that wait for theirs.
constexpr Index kMostBytesWaited = Index{256} << 20;

using Feeds = std::span<const Feed>;

Index bytes_of(Feeds item) {
  Index bytes = 0;
  for (const Feed& feed : item) bytes += feed.picture ? std::ssize(*feed.picture->pixels) : feed.tensor.size() * 4;
  return bytes;
}

/// A short batch computes on its empty places too. They repeat the last item, which can overflow only if that does.
void upload(CompiledGraph& graph, std::span<const Feeds> items, Index places) {
  Index next_byte = 0, first_byte = 0;
  for (Index place = 0; place < places; ++place) {
    const bool repeats = place >= std::ssize(items);
    const Feeds item = repeats ? items.back() : items[place];
    if (!repeats) first_byte = std::exchange(next_byte, next_byte + picture_bytes_of(item));
    std::size_t input = 0;
    for (const Feed& feed : item) {
      if (!feed.picture) {
        graph.write_input(input++, feed.tensor, place);
        continue;
      }
      const std::span<std::byte> pixels = graph.input(input++), frames = graph.input(input++);
      if (!repeats) stream_bytes(std::as_bytes(std::span(*feed.picture->pixels)), &pixels[first_byte]);
      PictureFrame frame = feed.picture->frame;
      frame.first_byte = static_cast<std::int32_t>(first_byte);
      std::memcpy(&frames[place * sizeof frame], &frame, sizeof frame);
    }
  }
}

CompiledGraph::Batch run_batch(CompiledGraph& graph, const BatchPlan& plan, std::span<const Feeds> items, Pace pace) {
  const auto run = [&](std::size_t left_behind) {
    upload(graph, items, plan.size);
    graph.submit({pace, left_behind});
    return graph.collect_batch(std::ssize(items));
  };
  CompiledGraph::Batch batch = run(plan.left_behind);
  if (!batch.outputs.empty() && lacks_outputs(plan, batch.outputs, std::ssize(items))) batch = run(0);
  return batch;
}

}  // namespace

Batcher::Batcher(const Model& model, std::vector<std::string> wanted, const DevicePool& devices,
                 const BatchSettings& settings)
    : lanes_per_device_(settings.lanes_per_device),
      wanted_(std::move(wanted)),
      planner_(model, wanted_, settings),
      devices_(devices) {
  const auto* stateful = dynamic_cast<const StatefulModel*>(&model);
  if (stateful == nullptr) return;
  if (settings.size > 1 && !settings.automatic) {
    fail(Fault::Usage, {"batch", ", so {} can only be 1"}, "each item takes the state that the last one left");
  }
  sequence_ = std::make_unique<Sequence>(*stateful, devices, settings.warn, settings.refuses_nonfinite);
}

Batcher::~Batcher() {
  const Lock lock(mutex_);
  closing_ = true;
  work_added_.notify_all();
}

/// It waits for the devices, so callers plan first.
Batcher::Site& Batcher::next_site() {
  const auto& members = devices_.members();
  std::call_once(opened_, [&] {
    for (const auto& member : members) sites_.emplace_back(*member);
  });
  return sites_[turn_++ % sites_.size()];
}

Sequence::Turn Batcher::take_turn() const {
  return sequence_ ? sequence_->take_turn() : nullptr;
}

void Batcher::add(Feeds item, Finished finished, Sequence::Turn turn) {
  if (sequence_) return finished(sequence_->run(turn ? std::move(turn) : take_turn(), item, wanted_));
  const Digest key = shapes_key(item);
  const Index picture_bytes = picture_bytes_of(item);
  Lock lock(mutex_);
  auto group = std::ranges::find(filling_, key, &Group::key);
  if (group != filling_.end() && group->picture_bytes + picture_bytes > kMostBatchPictureBytes) {
    start(std::exchange(group, filling_.end()));
  }
  if (group == filling_.end()) {
    lock.unlock();
    PlanPtr plan = planner_.plan_for(item, Planner::Company::InBatch, picture_bytes);
    Site& site = next_site();
    if (!plan) return finished(run_alone(site, item));
    lock.lock();
    while (lanes_.size() < lanes_per_device_ * sites_.size()) {
      lanes_.emplace_back([this, &own = sites_[lanes_.size() % sites_.size()]] { serve(own); });
    }
    // Another thread may have opened one meanwhile.
    group = std::ranges::find_if(filling_, [&](const Group& other) {
      return other.key == key && other.picture_bytes + picture_bytes <= kMostBatchPictureBytes;
    });
    if (group == filling_.end()) group = filling_.insert(group, {key, std::move(plan), added_bytes_});
  }
  group->items.push_back({{item.begin(), item.end()}, std::move(finished)});
  group->picture_bytes += picture_bytes;
  added_bytes_ += bytes_of(item);

  if (std::ssize(group->items) == group->plan->size) start(group);
  while (!filling_.empty() && added_bytes_ - filling_.front().opened_at > kMostBytesWaited) start(filling_.begin());
  if (hurried_ > 0) work_added_.notify_one();
  work_taken_.wait(lock, [&] { return started_.size() <= 1; });
}

void Batcher::start(std::list<Group>::iterator group) {
  started_.splice(started_.end(), filling_, group);
  work_added_.notify_one();
}

void Batcher::flush() {
  const Lock lock(mutex_);
  while (!filling_.empty()) start(filling_.begin());
}

void Batcher::begin_hurry() {
  const Lock lock(mutex_);
  ++hurried_;
  if (!filling_.empty()) work_added_.notify_all();
}

void Batcher::end_hurry() {
  const Lock lock(mutex_);
  --hurried_;
}

void Batcher::serve(Site& site) {
  while (true) {
    Lock lock(mutex_);
    work_added_.wait(lock, [&] { return closing_ || !started_.empty() || (hurried_ > 0 && !filling_.empty()); });
    if (closing_) return;
    std::list<Group>& source = started_.empty() ? filling_ : started_;
    const Group group = std::move(source.front());
    source.pop_front();
    if (started_.size() <= 1) work_taken_.notify_all();
    const Pace pace = ++site.busy_lanes > 1 ? Pace::Overlapped : Pace::Alone;
    lock.unlock();

    std::vector<Outcome> outcomes;
    try {
      run_group(site, group, pace, outcomes);
    } catch (...) {
      outcomes.resize(group.items.size(), {.failure = std::current_exception()});
    }
    --site.busy_lanes;
    for (std::size_t place = 0; place < outcomes.size(); ++place)
      group.items[place].finished(std::move(outcomes[place]));
  }
}

/// A group is one batch, unless that turns out too large for the device.
void Batcher::run_group(Site& site, const Group& group, Pace pace, std::vector<Outcome>& outcomes) {
  const Feeds like = group.items.front().feeds;
  for (PlanPtr plan = group.plan; outcomes.size() < group.items.size();) {
    if (!plan || plan->picture_capacity < group.picture_bytes) {
      plan = planner_.plan_for(like, Planner::Company::InBatch, group.picture_bytes);
    }
    GraphShelf::Loan graph;
    try {
      graph = site.shelf.borrow(plan);
    } catch (const Error& error) {
      const bool too_large = error.fault() != Fault::Mismatch && error.fault() != Fault::Internal;
      if (!too_large || !planner_.shrink(like, *plan)) throw;
      plan.reset();
      continue;
    }
    std::vector<Feeds> items;
    for (const Waiting& item : std::span(group.items).subspan(outcomes.size())) {
      if (std::ssize(items) < plan->size) items.emplace_back(item.feeds);
    }
    const CompiledGraph::Batch batch = run_batch(*graph, *plan, items, pace);
    graph.reset();
    for (Index place = 0; place < std::ssize(items); ++place) {
      try {
        outcomes.push_back(batch.must_run_alone[place] ? run_alone(site, items[place])
                                                       : outcome_at(place, *plan, batch.outputs));
      } catch (const Error&) {
        outcomes.push_back({.failure = std::current_exception()});
      }
    }
  }
}

Outcome Batcher::run(Feeds item) {
  if (sequence_) return sequence_->run(take_turn(), item, wanted_);
  planner_.plan_for(item, Planner::Company::Alone, picture_bytes_of(item));  // While the devices open.
  return run_alone(next_site(), item);
}

Outcome Batcher::run_alone(Site& site, Feeds item) {
  if (const PlanPtr plan = planner_.plan_for(item, Planner::Company::Alone, picture_bytes_of(item))) {
    const GraphShelf::Loan graph = site.shelf.borrow(plan);
    return outcome_at(0, *plan, run_batch(*graph, *plan, {&item, 1}, Pace::Alone).outputs);
  }
  const Lock lock(site.member.mutex);
  Model::Result result = site.member.session.run(to_tensors(item, site.member.engine));
  Outcome outcome{std::move(result.outputs), std::move(result.trace.output_orders)};
  for (const Tensor& output : outcome.outputs) outcome.types.push_back(output.type());
  return outcome;
}

}  // namespace runner
