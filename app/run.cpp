#include <unistd.h>

#include <csignal>
#include <utility>

#include "app/commands.h"
#include "app/dataset/pipeline.h"
#include "app/dataset/progress.h"
#include "app/inputs.h"
#include "app/log.h"
#include "app/setup.h"
#include "app/spelling.h"
#include "core/base/system.h"
#include "core/base/text.h"
#include "tasks/files/row_stack.h"
#include "tasks/files/tensor_file.h"
#include "tasks/image/y4m.h"

namespace runner {
namespace {

constexpr std::chrono::milliseconds kTick{100};
constexpr int kKilledBySignal = 128;  ///< Plus the signal's number, as shells report it.

std::atomic<int> interruption = 0;

/// The first signal lets the items under way finish. A second one ends the process.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { interruption = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // Unless under nohup.
}

void save_input(const Model& model, const Options& options, const SampleReader& reader, const Items& items,
                const DevicePool& devices) {
  const std::filesystem::path target = options.results.saved_input;
  if (items.is_dataset()) fail(Fault::Usage, "--save-input takes a single input");
  const std::string& path = items.known_paths().front();
  const auto read = [&] { return items.read(reader, path).feeds; };
  const std::vector<Feed> feeds = path.empty() ? read() : naming_errors(path, read);
  const std::vector<Tensor> tensors = to_tensors(feeds, devices.members().front()->engine);
  std::vector<NamedTensor> named;
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    if (const std::optional<PictureFeed>& picture = feeds[i].picture; picture && extension_of(target) == "png") {
      return write_file(target, encode_png(to_picture(tensors[i], picture->input_size, *picture->conversion)));
    }
    named.push_back({model.summary().inputs[i].name, tensors[i]});
  }
  write_file(target, encode_tensors(named, extension_of(target)));
}

[[noreturn]] void fail_with(const Record& record) {
  const Fault fault = record.error->fault();
  const bool about_the_item = fault == Fault::BadInput || fault == Fault::Mismatch || fault == Fault::DeviceFailed;
  if (record.path.empty() || !about_the_item) throw Error(*record.error);
  throw record.error->about(printable(record.path));
}

/// What stdout gets of each record. With `-o -`, that is the results and nothing else.
class StdoutWriter {
 public:
  StdoutWriter(const Destination& destination, const Items& items)
      : streams_(destination.kind == Destination::Kind::Stream) {
    if (streams_ && destination.format == "y4m") video_.emplace(items.frame_timing());
  }

  bool streams() const { return streams_; }
  std::string bytes_of(Record& record) {
    if (!streams_) return std::move(record.text);
    if (!video_ || record.error) return std::move(record.stream);
    return naming_errors(printable(record.path), [&] { return video_->add(record.stream); });
  }

 private:
  bool streams_;
  std::optional<Y4mJoiner> video_;
};

int answer_one(Pipeline& pipeline, const Options& options, StdoutWriter writer) {
  Progress progress(1, options);
  while (auto records = pipeline.take(kTick)) {
    for (Record& record : *records) {
      print(writer.bytes_of(record));
      if (record.error) fail_with(record);
      progress.count(record);
    }
  }
  if (!options.dataset.truth.empty()) progress.summarise();
  return 0;
}

int answer_many(Pipeline& pipeline, const Options& options, const Items& items, const Responder& responder) {
  std::optional<RowStack> stack;
  if (responder.destination().kind == Destination::Kind::Stack) stack.emplace(responder.destination().path);
  const bool errors_show_on_stdout = !options.json && isatty(STDOUT_FILENO) != 0;
  StdoutWriter writer(responder.destination(), items);
  // A stream with a result missing would put every later one in the wrong place.
  const bool stops_at_a_failure = options.dataset.fail_fast || writer.streams();
  Progress progress(items.count(), options);

  while (auto records = pipeline.take(kTick)) {
    std::string text;
    for (Record& record : *records) {
      if (record.row && !stack->accepts(*record.row)) {
        record =
            responder.failure(record.path, Error(Fault::BadInput, "its output's shape differs from the earlier rows'"));
      }
      text += writer.bytes_of(record);
      if (writer.streams()) print(std::exchange(text, {}));
      progress.count(record);
      if (record.error && (record.ends_the_run || stops_at_a_failure)) {
        print(text);
        progress.summarise();
        fail_with(record);
      }
      if (record.error && !errors_show_on_stdout)
        log_message(LogLevel::Error, format("{}: {}", printable(record.path), explain(*record.error)));
      if (stack) stack->add(record.row);
    }
    print(text);
    progress.refresh();
    if (interruption != 0) pipeline.wind_down();
  }
  progress.summarise();
  if (interruption != 0) {
    log_warning("interrupted{}",
                responder.destination().kind == Destination::Kind::Folder ? "; --resume does the rest" : "");
    return kKilledBySignal + interruption;
  }
  if (stack) stack->commit();
  require(!progress.truth_went_unused(), "{} matches none of the inputs", options.dataset.truth);
  return progress.failures() > 0 ? static_cast<int>(Fault::SomeItemsFailed) : 0;
}

}  // namespace

int run_command(const Options& options) {
  const ModelPtr loaded = load_runnable_model(options);
  const Model& model = *loaded;
  const std::vector<std::string> weights(model.summary().side_files.begin(), model.summary().side_files.end());
  for (const std::string& output : {options.results.path, options.results.saved_input})
    InputGuard(options, weights).refuse(output);
  std::optional<DevicePool> devices;
  if (!options.dataset.decode_only) {
    devices.emplace(loaded, options.tensors.wanted, device_options(options.device), engine_options(options.engine),
                    announce);
  }

  const std::vector<ModelNotes> notes = gather_notes(model, options);
  const SampleReader reader(model, input_settings(model, options), notes);
  Items items(options);
  if (!devices && !(options.results.path + options.results.saved_input).empty())
    fail(Fault::Usage, "--decode-only writes no files");
  const Responder responder(model, options, notes, reader, items);
  if (!options.results.saved_input.empty()) save_input(model, options, reader, items, *devices);

  if (items.is_dataset()) {
    keep_freed_memory();
    catch_interruptions();
  }
  Pipeline pipeline(model, options, items, reader, responder, devices ? &*devices : nullptr);
  return items.is_dataset() ? answer_many(pipeline, options, items, responder)
                            : answer_one(pipeline, options, {responder.destination(), items});
}

}  // namespace runner
