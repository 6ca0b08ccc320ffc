#include "runtime/batch/planner.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace runner {

/// What is known about items of one set of shapes.
struct Planner::Entry {
  Entry(Digest its_key, Index bound) : key(its_key), largest_batch(bound) {}

  const Digest key;
  std::mutex mutex;  ///< Guards the rest.
  Index largest_batch;
  std::optional<BatchLayout> layout;
  PlanPtr plan;
  bool needs_host_steps = false;
};

namespace {

constexpr std::size_t kRememberedShapes = 32;
/// More copies than this only lengthen start-up, since these already fill a GPU's waves.
constexpr Index kMostAutomaticCopies = 16;

/// On the shapes that a model itself declares, the fault is the model's, and no other item will do better.
[[noreturn]] void fail_to_trace(const Model& model, std::span<const Feed> item, const Error& error) {
  std::vector<std::string> changes;
  for (std::size_t i = 0; i < item.size(); ++i) {
    const ModelInput& input = model.summary().inputs[i];
    if (item[i].type.shape == input.shape) continue;
    changes.push_back(
        format("{} for '{}' ({})", to_string(item[i].type.shape), input.name, describe_shape(input.shape)));
  }
  const std::string path = model.summary().path.empty() ? "the model" : model.summary().path.string();
  if (changes.empty()) throw LastingError(error.about(path));
  throw error.about(format("{} can't take {}", path, join(changes)));
}

}  // namespace

Digest shapes_key(std::span<const Feed> item) {
  Hasher hasher;
  for (const Feed& feed : item) hasher.add(feed.type.dtype, feed.type.shape, feed.picture.has_value());
  return hasher.finish();
}

// That of its largest picture, so that an item has the same place in every picture input.
Index picture_bytes_of(std::span<const Feed> item) {
  Index bytes = 0;
  for (const Feed& feed : item) bytes = std::max<Index>(bytes, feed.picture ? std::ssize(*feed.picture->pixels) : 0);
  return round_up(bytes, 64);
}

Planner::Planner(const Model& model, std::vector<std::string> wanted, BatchSettings settings)
    : model_(model), wanted_(std::move(wanted)), settings_(std::move(settings)) {}

Planner::~Planner() = default;

std::shared_ptr<Planner::Entry> Planner::entry_for(std::span<const Feed> item, Company company) {
  const Index bound = company == Company::Alone ? 1 : settings_.size;
  const Digest key = Hasher().add(shapes_key(item), bound).finish();
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) found = entries_.insert(found, std::make_shared<Entry>(key, bound));
  entries_.splice(entries_.begin(), entries_, found);
  if (entries_.size() > kRememberedShapes) entries_.pop_back();
  return entries_.front();
}

void Planner::plan(Entry& entry, std::span<const Feed> item, Index picture_bytes) const {
  if (!entry.layout) {
    const Index size = entry.largest_batch, copies = settings_.automatic ? kMostAutomaticCopies : size;
    entry.layout = choose_layout(model_, wanted_, item, {size, copies, settings_.layer_elements});
    if (settings_.explain && entry.layout->size > 1) {
      constexpr std::array kKinds{"along the model's batch axis", "as copies of the model, merged layer by layer",
                                  "as copies of the model, side by side"};
      settings_.explain(format("batches of {}, {}", entry.layout->size, kKinds[static_cast<int>(entry.layout->kind)]));
    }
  }
  if (entry.layout->size > 1) {
    // Pictures vary, and more room for them takes a new plan.
    const Index likely =
        entry.plan ? picture_bytes : std::max(picture_bytes, picture_bytes_of(item) * entry.layout->size);
    picture_bytes = std::max(picture_bytes, std::min(likely * 3 / 2, kMostBatchPictureBytes));
  }
  entry.plan =
      std::make_shared<BatchPlan>(plan_batch(model_, wanted_, item, *entry.layout, picture_bytes, settings_.tail));
}

PlanPtr Planner::plan_for(std::span<const Feed> item, Company company, Index picture_bytes) {
  const std::shared_ptr<Entry> entry = entry_for(item, company);
  const std::scoped_lock lock(entry->mutex);
  if (entry->needs_host_steps || (entry->plan && picture_bytes <= entry->plan->picture_capacity)) return entry->plan;
  try {
    plan(*entry, item, picture_bytes);
  } catch (const NeedsRunTimeValues& need) {
    if (settings_.explain) settings_.explain(format("{} is a host step, so items run one at a time", need.layer));
    entry->needs_host_steps = true;
  } catch (const Error& error) {
    if (error.fault() != Fault::BadInput) throw;
    fail_to_trace(model_, item, error);
  }
  return entry->plan;
}

bool Planner::shrink(std::span<const Feed> item, const BatchPlan& too_large) {
  if (!settings_.automatic || too_large.size == 1) return false;
  const std::shared_ptr<Entry> entry = entry_for(item, Company::InBatch);
  const std::scoped_lock lock(entry->mutex);
  if (entry->largest_batch >= too_large.size) {
    entry->largest_batch = too_large.size / 2;
    entry->layout.reset();
    entry->plan.reset();
  }
  return true;
}

}  // namespace runner
