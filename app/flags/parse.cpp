#include "app/flags/parse.h"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/input/presets.h"

namespace runner {
namespace {

constexpr const char* kExamples = R"(Examples:
  runner resnet50.mnn cat.jpg                  name what is in a photo
  runner yolo11n.mnn street.jpg -o boxes.png   draw what a detector finds
  runner model.mnn inputs.npz -o outputs.npz   tensors in, tensors out
  runner model.mnn photos/ -r --json           one line of JSON for each photo
  runner info model.mnn                        what a model takes, gives and needs
  runner check model.mnn                       does this device compute the right numbers?
  runner bench model.mnn --profile             where the time goes

Runs MNN and ONNX models on any Vulkan GPU. "run" is the default command; "runner run --help" lists its flags.)";

constexpr const char* kRunExamples = R"(Examples:
  runner resnet50.mnn cat.jpg --top 3
  runner model.mnn cat.jpg --preset imagenet --labels classes.txt
  runner model.mnn -i ids=ids.npy -i mask=mask.npy -o outputs.npz
  runner model.mnn photos/ -r -o results/ --resume
  find photos -name '*.jpg' | runner model.mnn --list - --json
  ffmpeg -i in.mp4 -f yuv4mpegpipe - | runner yolo11n.mnn - -o - | ffmpeg -i - out.mp4

Runs a model on pictures, video frames, sounds or tensors.)";

constexpr const char* kExitCodes = R"(Exit codes:
  0 success                   3 bad model, input or output   6 device lost, timed out or out of memory
  1 wrong, non-finite or slow 4 unsupported model            7 some items of a dataset failed
  2 usage error               5 no acceptable device         70 internal error)";

/// Adds flags under one heading of a command's help.
class Section {
 public:
  Section(CLI::App& command, std::string heading) : command_(command), heading_(std::move(heading)) {}

  void flag(const char* names, bool& target, const char* help) {
    command_.add_flag(names, target, help)->group(heading_);
  }
  template <typename T>
  CLI::Option* value(const char* names, const char* placeholder, T& target, const char* help) {
    // Without extra arguments, a flag that may repeat doesn't swallow the inputs that follow it.
    return command_.add_option(names, target, help)->option_text(placeholder)->allow_extra_args(false)->group(heading_);
  }
  void choice(const char* names, const char* choices, std::string& target, const char* help) {
    value(names, choices, target, help)->check(CLI::IsMember(CLI::detail::split(choices, '|')));
  }
  template <typename T>
  void number(const char* names, const char* placeholder, T& target, double least, double most, const char* help) {
    value(names, placeholder, target, help)->check([least, most](const std::string& text) {
      const double number = std::strtod(text.c_str(), nullptr);
      return number >= least && number <= most ? "" : format("{} is not between {} and {}", text, least, most);
    });
  }

 private:
  CLI::App& command_;
  std::string heading_;
};

void add_reporting(CLI::App& command, Options& options) {
  Section section(command, "Reporting");
  section.flag("--json", options.json, "Print results as JSON");
  section.flag("-q,--quiet", options.quiet, "Keep only warnings and errors on stderr");
  section.flag("-v,--verbose", options.verbose, "Say more on stderr");
}

void add_device(CLI::App& command, DeviceFlags& flags) {
  Section section(command, "Device");
  section
      .value("-d,--device", "INDEX|NAME|UUID|all", flags.selector, "The best one, unless RUNNER_DEVICE names another")
      ->envname("RUNNER_DEVICE");
  section.flag("--require-gpu", flags.require_gpu, "Refuse a software device");
  section.number("--timeout", "S", flags.timeout_seconds, 1e-6, 1e9, "Give up on a device that is silent this long");
  section.value("--max-memory", "SIZE", flags.max_memory, "Refuse to use more device memory, as 512M or 4G");
  section.value("--cache-dir", "DIR", flags.cache_folder, "Where compiled kernels are kept");
  section.flag("--no-cache", flags.no_cache, "Neither read nor write the cache");
}

void add_engine(CLI::App& command, EngineFlags& flags) {
  Section section(command, "Precision and speed");
  section.choice("--precision", "auto|fp32|fp16|bf16", flags.precision,
                 "auto is fp16 on a GPU, with fp32 for the layers whose values leave its range");
  section.flag("--low-memory", flags.low_memory, "Keep all quantised weights packed");
  section.flag("--int8-activations", flags.int8_activations, "Quantise the inputs of quantised layers on the fly");
  section.flag("--tune", flags.tune, "Measure kernel variants on this device, and cache the best");
  section.flag("--no-fuse", flags.no_fuse, "Keep layers apart, for debugging");
}

void add_tensors(CLI::App& command, TensorFlags& flags, bool takes_files) {
  Section section(command, "Tensors");
  if (takes_files) {
    section.value("-i,--input", "NAME=FILE", flags.files, "One model input, from .npy, .txt, raw .bin or a picture");
  }
  section.value("--shape", "[NAME=]1x3x224x224", flags.shapes, "An input's shape, in place of the declared one");
  section.value("--tensor", "NAME", flags.wanted, "Output this tensor, which may be an inner one");
}

void add_image(CLI::App& command, PictureSettings& flags) {
  Section section(command, "Pictures");
  section.value("--preset", "NAME", flags.preset, ("A family of models: " + join(preset_names())).c_str());
  section.value("--size", "WxH", flags.size, "The size that the model sees");
  section.choice("--fit", "stretch|crop|letterbox|pad|none", flags.fit, "How a picture gets to that size");
  section.number("--multiple", "N", flags.multiple, 1, 16384,
                 "Round open sides to this, and not to what the model needs");
  section.number("--min-side", "N", flags.min_side, 1, 16384, "Enlarge a picture until its open sides are this long");
  section.number("--max-side", "N", flags.max_side, 1, 16384, "Shrink it until they are no longer than this");
  section.number("--crop-fraction", "F", flags.crop_fraction, 0.01, 1, "Resize to size / F, then keep the centre");
  section.number("--border", "LEVEL", flags.border, 0, 255, "The grey level of a letterbox's bars (114)");
  section.choice("--filter", "nearest|bilinear|bicubic|linear", flags.filter, "linear is OpenCV's, the rest Pillow's");
  section.choice("--color", "rgb|bgr|gray", flags.color, "The channels that the model expects");
  section.value("--mean", "R,G,B", flags.mean, "(pixel / 255 - mean) / std, as torchvision")->delimiter(',');
  section.value("--std", "R,G,B", flags.deviation, "Goes with --mean")->delimiter(',');
  section.value("--pixel-mean", "R,G,B", flags.pixel_mean, "(pixel - mean) * scale, as MNN")->delimiter(',');
  section.value("--pixel-scale", "R,G,B", flags.pixel_scale, "Goes with --pixel-mean")->delimiter(',');
}

void add_sound(CLI::App& command, ResultFlags& flags, bool writes_sound) {
  Section section(command, "Sound");
  section.number("--sample-rate", "HZ", flags.sample_rate, 1, 1e7, "The model's. A WAV at another rate is refused");
  if (writes_sound)
    section.number("--output-sample-rate", "HZ", flags.output_sample_rate, 1, 1e7, "If the model changes the rate");
}

void add_results(CLI::App& command, ResultFlags& flags) {
  Section section(command, "Results");
  section.value("-o,--output", "PATH", flags.path, "A file, a folder that mirrors the inputs, or - for stdout");
  section.choice("--format", "npz|npy|txt|png|jpg|y4m|wav|json", flags.format,
                 "Of the files in that folder (npz, or png for pictures), or of stdout");
  section.choice("--task", "classify|detect|segment|matte|depth|text|image|raw", flags.task, "What the outputs mean");
  section.number("--top", "K", flags.top, 1, 1e9, "How many classes to show (5)");
  section.value("--labels", "FILE", flags.labels, "Class names, or a recogniser's letters, one a line");
  section.value("--head", "KEY=VALUE", flags.head,
                "How the outputs are coded, as anchors=10,13,16,30 or boxes=darknet");
  section.value("--recogniser,--recognizer", "MODEL", flags.recogniser,
                "Reads the lines of text that the first model finds");
  section.number("--tile", "SIDE", flags.tile, 0, 16384, "Of the tiles that a large picture runs in, or 0 for none");
  section.number("--conf", "P", flags.confidence, 0, 1, "The lowest score of a box that is kept (0.25)");
  section.number("--iou", "P", flags.overlap, 0, 1, "Boxes of a class that overlap more are suppressed (0.45)");
  section.flag("--plain-mask", flags.plain_mask, "Write a mask's class numbers, or a matte or depth in grey");
  section.value("--save-input", "FILE", flags.saved_input, "Write what the model sees, as .npy, .npz, .txt or .png");
  section.flag("--allow-nonfinite", flags.allow_nonfinite, "Accept NaN and infinity in results");
}

void add_dataset(CLI::App& command, DatasetFlags& flags) {
  Section section(command, "Datasets");
  section.value("--list", "FILE|-", flags.list, "Paths, one a line. From stdin, each is answered as it comes");
  section.flag("-r,--recursive", flags.recursive, "Look in subfolders too");
  section.value("--batch", "N|auto", flags.batch, "Items in one run of the device");
  section.number("-j,--threads", "THREADS", flags.threads, 1, 1024, "For decoding and writing (all cores)");
  section.flag("--resume", flags.resume, "Do only what is missing from the -o folder");
  section.value("--shard", "K/N", flags.shard, "Take every Nth item, starting at K, counted from 0");
  section.flag("--fail-fast", flags.fail_fast, "Stop at the first item that fails");
  section.value("--truth", "FILE|folders", flags.truth, "Report top-1 and top-5 accuracy");
  section.flag("--decode-only", flags.decode_only, "Only read the inputs, to find bad files or time decoding");
}

void add_state(CLI::App& command, StateFlags& flags) {
  Section section(command, "State");
  section.value("--state", "OUTPUT=INPUT", flags.links,
                "Each item's output feeds this input of the next, on the device");
  section.number("--cache-length", "N", flags.cache_length, 0, 1e9,
                 "Attention keeps up to N positions from item to item");
}

void add_seed(Section& section, Options& options) {
  section.flag("--random-weights", options.random_weights, "Fill a model that has no weights");
  section.number("--seed", "N", options.seed, 0, 9e18,
                 "For random inputs and weights, and the numbers that a model draws (0)");
}

void add_check(CLI::App& command, Options& options) {
  CheckFlags& flags = options.check;
  Section section(command, "Checking");
  section.value("--expect", "FILE", flags.expect, "Expected outputs, or the .onnx file that MODEL was converted from");
  section.number("--atol", "X", flags.absolute_tolerance, 0, 1e38, "Absolute tolerance");
  section.number("--rtol", "X", flags.relative_tolerance, 0, 1e38, "Relative tolerance");
  section.flag("--layers", flags.layers, "Name the first op that diverges");
  section.value("--junit", "FILE", flags.junit, "Write the verdict as JUnit XML");
  section.flag("--allow-nonfinite", options.results.allow_nonfinite, "Accept NaN and infinity where they are expected");
  add_seed(section, options);
}

void add_bench(CLI::App& command, Options& options) {
  BenchFlags& flags = options.bench;
  Section section(command, "Timing");
  section.number("--batch", "N", flags.batch, 1, 65536, "Items in one run of the device");
  section.number("--warmup", "S", flags.warmup_seconds, 0, 1e6, "Seconds of runs that are not timed");
  section.number("--duration", "S", flags.duration_seconds, 0, 1e6, "Seconds of timed runs");
  section.flag("--profile", flags.profile, "Time each layer, with totals by kernel and the slowest layers");
  section.value("--trace", "FILE", flags.trace, "Write a trace for Perfetto");
  section.value("--baseline", "FILE", flags.baseline, "What bench --json printed earlier. Exit 1 if this is slower");
  section.number("--margin", "PERCENT", flags.margin_percent, 0, 1e9, "The slowdown that still passes (10)");
  command.get_option("--margin")->needs("--baseline");
  add_seed(section, options);
}

/// Prints descriptions and footers as they are written, since they hold tables.
std::shared_ptr<CLI::Formatter> help_formatter() {
  auto formatter = std::make_shared<CLI::Formatter>();
  formatter->enable_description_formatting(false);
  formatter->enable_footer_formatting(false);
  formatter->column_width(44);
  formatter->right_column_width(76);
  return formatter;
}

void add_commands(CLI::App& app, Options& options) {
  const auto add = [&](Command which, const char* name, const char* summary) -> CLI::App& {
    return *app.add_subcommand(name, summary)->callback([&options, which] { options.command = which; });
  };
  CLI::App& run = add(Command::Run, "run", "Run a model on pictures, tensors or folders of them");
  CLI::App& info = add(Command::Info, "info", "Describe a model. Needs no Vulkan");
  CLI::App& check = add(Command::Check, "check", "Say whether this device computes the right numbers");
  CLI::App& bench = add(Command::Bench, "bench", "Measure latency, throughput and start-up");
  CLI::App& devices = add(Command::Devices, "devices", "List devices and their fast paths");
  CLI::App& doctor = add(Command::Doctor, "doctor", "Explain what Vulkan sees, and verify every kernel family");
  run.preparse_callback([&run](std::size_t) { run.description(kRunExamples); });

  for (CLI::App* command : {&run, &info, &check, &bench}) {
    command->add_option("MODEL", options.model, "An .mnn or .onnx file")->type_name("")->required();
  }
  run.add_option("INPUT", options.inputs, "Pictures, .wav, .npy, .npz, folders of them, or - for frames on stdin")
      ->type_name("");
  const auto set_input = [&options](const std::string& path) { options.inputs = {path}; };
  check.add_option_function<std::string>("CASE", set_input, "A folder of inputs and expected outputs")->type_name("");
  bench.add_option_function<std::string>("INPUT", set_input, "A picture, .npy or .npz")->type_name("");

  add_results(run, options.results);
  Section(run, "Results").number("--seed", "N", options.seed, 0, 9e18, "For the random numbers that a model draws (0)");
  add_dataset(run, options.dataset);
  add_state(run, options.state);
  Section(info, "Reporting").flag("--layers", options.list_layers, "List every layer, with its weights and tensors");
  add_check(check, options);
  add_bench(bench, options);
  for (CLI::App* command : {&run, &info, &check, &bench}) add_tensors(*command, options.tensors, command != &info);
  for (CLI::App* command : {&run, &info, &check, &bench}) add_image(*command, options.image);
  for (CLI::App* command : {&run, &check, &bench}) add_sound(*command, options.results, command == &run);
  for (CLI::App* command : {&run, &info, &check, &bench}) add_engine(*command, options.engine);
  for (CLI::App* command : {&run, &check, &bench, &doctor}) add_device(*command, options.device);
  for (CLI::App* command : {&run, &info, &check, &bench, &devices, &doctor}) add_reporting(*command, options);
}

bool is_command(const CLI::App& app, const std::string& word) {
  return !app.get_subcommands([&](const CLI::App* command) { return command->get_name() == word; }).empty();
}

/// It doesn't look like a path, and no file has that name.
bool is_stray_word(const std::string& word) {
  std::error_code ignored;
  return word.find_first_of("./") == std::string::npos && !std::filesystem::exists(word, ignored);
}

}  // namespace

std::optional<Options> parse_command_line(std::vector<std::string> arguments) {
  Options options;
  CLI::App app(kExamples, "runner");
  app.formatter(help_formatter());
  app.set_version_flag("--version", "runner " RUNNER_VERSION);
  app.require_subcommand(1);
  add_commands(app, options);
  app.footer(kExitCodes);

  if (arguments.empty()) {
    std::cerr << app.help();
    fail(Fault::Usage, "name a model or a command");
  }
  if (arguments.front() == "help" && is_stray_word("help")) {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  const std::string first = arguments.front();
  if (!is_command(app, first) && first != "-h" && first != "--help" && first != "--version") {
    arguments.insert(arguments.begin(), "run");
  }
  const std::string command = arguments.front();
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    fail(Fault::Usage, "{} (see runner {} --help)", error.what(), command);
  }
  if (first != command && is_command(app, options.model)) {
    fail(Fault::Usage, "put the command before its flags: runner {} ...", options.model);
  }
  if (first != command && is_stray_word(options.model)) {
    fail(Fault::BadInput, "'{}' is neither a command nor a file (see runner --help)", options.model);
  }
  if (const char* overrides = std::getenv("RUNNER_OVERRIDES")) options.device.overrides = overrides;
  return options;
}

}  // namespace runner
