#include "app/dataset/pipeline.h"

#include "app/log.h"
#include "core/base/text.h"

namespace runner {
namespace {

std::optional<Index> parse_batch(const std::string& flag) {
  if (flag == "auto") return std::nullopt;
  const Index size = parse_integer(flag).value_or(0);
  if (size < 1 || size > kMaxBatch) {
    fail(Fault::Usage, "--batch takes auto, or a number from 1 to {}, not '{}'", kMaxBatch, flag);
  }
  return size;
}

}  // namespace

class Pipeline::Item : public StreamItem {
 public:
  Item(Pipeline& pipeline, std::string path) : pipeline_(pipeline), job_{std::move(path)} {
    if (pipeline.batcher_) turn_ = pipeline.batcher_->take_turn();
  }

  bool start(Batcher::Finished finished) override {
    Sequence::Turn turn = std::move(turn_);
    const Responder& responder = pipeline_.responder_;
    record = responder.recall(job_.path);
    if (record) return false;
    const Sample sample = pipeline_.items_.read(pipeline_.reader_, job_.path);
    if (!pipeline_.batcher_) {
      record = responder.readable(job_.path);
      return false;
    }
    job_.inference = responder.answerer().begin(sample, *pipeline_.batcher_, *pipeline_.devices_);
    if (job_.inference.stitched) {
      respond();
      return false;
    }
    pipeline_.batcher_->add(sample.feeds, std::move(finished), std::move(turn));
    return true;
  }

  void finish(Outcome outcome) override {
    pipeline_.responder_.answerer().complete(job_.inference, std::move(outcome));
    respond();
  }

  void fail(const Error& error) override {
    record = pipeline_.responder_.failure(job_.path, error);
    job_ = {};
  }

  std::optional<Record> record;

 private:
  void respond() {
    record = pipeline_.responder_.respond(job_);
    job_ = {};  // The record may have long to wait for its turn.
  }

  Pipeline& pipeline_;
  Job job_;
  Sequence::Turn turn_;
};

Pipeline::Pipeline(const Model& model, const Options& options, Items& items, const SampleReader& reader,
                   const Responder& responder, const DevicePool* devices)
    : items_(items), reader_(reader), responder_(responder), devices_(devices) {
  StreamRequest request{
      .count = items.count(), .batch = parse_batch(options.dataset.batch), .threads = options.dataset.threads};
  if (items.is_dataset() && devices != nullptr) request.inputs = reader.types();
  StreamPlan plan = plan_stream(request, devices);
  plan.batches.tail = responder.tail();
  plan.batches.refuses_nonfinite = !options.results.allow_nonfinite;
  plan.batches.warn = warn_once;
  plan.batches.explain = [](const std::string& message) { log_detail("{}", message); };
  if (devices != nullptr) batcher_.emplace(model, options.tensors.wanted, *devices, plan.batches);
  stream_ = std::make_unique<Stream<Item>>(batcher_ ? &*batcher_ : nullptr, plan.stream);
  feeder_ = std::jthread([this] { feed(); });
}

Pipeline::~Pipeline() {
  wind_down();
}

void Pipeline::wind_down() {
  stream_->wind_down();
}

void Pipeline::feed() {
  try {
    while (std::optional<std::string> path = items_.next([this] { return stream_->is_closed(); })) {
      if (!stream_->push(std::make_unique<Item>(*this, std::move(*path)))) break;
    }
    stream_->close();
  } catch (...) {
    stream_->close(std::current_exception());
  }
}

std::optional<std::vector<Record>> Pipeline::take(std::chrono::milliseconds patience) {
  const auto items = stream_->take(patience);
  if (!items) return std::nullopt;
  std::vector<Record> records;
  for (const std::unique_ptr<Item>& item : *items) records.push_back(std::move(*item->record));
  return records;
}

}  // namespace runner
