#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "app/commands.h"
#include "app/dataset/pipeline.h"
#include "app/dataset/progress.h"
#include "app/inputs.h"
#include "app/log.h"
#include "app/setup.h"
#include "app/spelling.h"
#include "core/base/text.h"
#include "tasks/files/row_stack.h"
#include "tasks/files/tensor_file.h"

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

/// By default the allocator hands each picture's memory back to the system, and then faults it in again.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
}

void save_input(const Model& model, const Options& options, const SampleReader& reader, const Items& items,
                const DevicePool& devices) {
  const std::filesystem::path target = options.results.saved_input;
  if (items.is_dataset()) fail(Fault::Usage, "--save-input takes a single input");
  InputGuard(options).refuse(target);
  const std::vector<Feed> feeds = read_sample(reader, items.known_paths().front()).feeds;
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

/// With `-o -`, stdout holds the results and nothing else.
const std::string& for_stdout(const Record& record, const Options& options) {
  return options.results.path == "-" ? record.stream : record.text;
}

int answer_one(Pipeline& pipeline, const Options& options) {
  Progress progress(1, options);
  while (const auto records = pipeline.take(kTick)) {
    for (const Record& record : *records) {
      print(for_stdout(record, options));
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
  // A stream with a result missing would put every later one in the wrong place.
  const bool stops_at_a_failure = options.dataset.fail_fast || options.results.path == "-";
  Progress progress(items.count(), options);

  while (auto records = pipeline.take(kTick)) {
    std::string text;
    for (Record& record : *records) {
      if (record.row && !stack->accepts(*record.row)) {
        record =
            responder.failure(record.path, Error(Fault::BadInput, "its output's shape differs from the earlier rows'"));
      }
      text += for_stdout(record, options);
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
  return progress.failures() > 0 ? static_cast<int>(Fault::SomeItemsFailed) : 0;
}

}  // namespace

int run_command(const Options& options) {
  const ModelPtr loaded = load_runnable_model(options);
  const Model& model = *loaded;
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
  return items.is_dataset() ? answer_many(pipeline, options, items, responder) : answer_one(pipeline, options);
}

}  // namespace runner
