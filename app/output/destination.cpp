#include "app/output/destination.h"

#include <unistd.h>

#include <algorithm>

#include "core/base/text.h"
#include "tasks/files/file.h"

namespace runner {
namespace {

bool is_one_of(std::string_view word, std::string_view words) {
  return std::ranges::count(split(words, ' '), word) != 0;
}

/// Nobody means a folder by such a name. By a model's or an archive's, as out/resnet.mnn, people do.
void refuse_other_formats(const std::string& extension) {
  if (is_one_of(extension, "mp4 m4v mkv mov avi webm y4m mjpeg mjpg")) {
    fail(Fault::Usage, "-o writes no video file; pipe the frames to ffmpeg: -o - | ffmpeg -i - out.{}", extension);
  }
  if (is_one_of(extension,
                "webp bmp gif tif tiff tga ppm pgm pnm pfm exr hdr heic avif jxl svg pdf mp3 flac ogg opus m4a aac "
                "pcm raw dat csv tsv jsonl ndjson xlsx xml yaml yml parquet h5 mat pt pkl safetensors")) {
    fail(Fault::Usage,
         "-o takes a folder, or an .npz, .npy, .txt, .bin, .png, .jpg, .wav or .json file, not a .{} (a folder of "
         "that name needs a / after it)",
         extension);
  }
}

}  // namespace

bool holds_one_item(const ResultFlags& flags) {
  std::error_code ignored;
  return !flags.saved_input.empty() || (is_one_of(extension_of(flags.path), "npz txt bin png jpg jpeg wav json") &&
                                        !std::filesystem::is_directory(flags.path, ignored));
}

Destination choose_destination(const Options& options, const Items& items, std::string_view task) {
  const ResultFlags& flags = options.results;
  const bool many_items = items.is_dataset();
  Destination destination{.path = flags.path, .format = flags.format};
  std::string extension = extension_of(destination.path);
  if (extension == "jpeg") extension = "jpg";
  std::error_code ignored;
  if (flags.path.empty()) {
    if (!flags.format.empty()) fail(Fault::Usage, "--format needs -o");
  } else if (flags.path == "-") {
    destination.kind = Destination::Kind::Stream;
  } else if (std::filesystem::is_directory(destination.path, ignored)) {
    destination.kind = Destination::Kind::Folder;
  } else if (is_one_of(extension, "npz npy txt bin png jpg wav json")) {
    if (!flags.format.empty() && flags.format != extension)
      fail(Fault::Usage, "-o {} contradicts --format {}", flags.path, flags.format);
    if (many_items && extension != "npy") {
      fail(Fault::Usage, "-o {} holds one result; for many, give a folder or an .npy, or redirect --json", flags.path);
    }
    destination.kind = many_items ? Destination::Kind::Stack : Destination::Kind::File;
    destination.format = extension;
  } else {
    const bool is_pipe = !many_items && std::filesystem::is_other(destination.path, ignored);
    if (!is_pipe) refuse_other_formats(extension);
    destination.kind = is_pipe ? Destination::Kind::File : Destination::Kind::Folder;
  }

  const bool to_stdout = destination.kind == Destination::Kind::Stream;
  if (destination.kind != Destination::Kind::None && destination.format.empty()) {
    const bool gives_pictures = is_one_of(task, "image matte depth") || flags.plain_mask;
    destination.format = gives_pictures || to_stdout ? "png" : "npz";
    // Frames leave as they came, unless that would lose class numbers or transparency.
    if (to_stdout && !items.frame_format().empty() && !flags.plain_mask && task != "matte")
      destination.format = items.frame_format();
  }
  if (flags.plain_mask && (destination.format == "jpg" || destination.format == "y4m"))
    fail(Fault::Usage, "--plain-mask needs PNG, since {} would change the class numbers", destination.format);
  if (destination.format == "y4m" && !to_stdout) fail(Fault::Usage, "--format y4m needs -o -");
  if (to_stdout && destination.format != "json") {
    if (options.json) fail(Fault::Usage, "-o - and --json can't share stdout");
    if (destination.format != "txt" && isatty(STDOUT_FILENO) != 0)
      fail(Fault::Usage, "-o - would write {} to the terminal; pipe it, or redirect it to a file", destination.format);
    if (many_items && (destination.format == "npz" || destination.format == "wav"))
      fail(Fault::Usage, "joined .{} files can't be read, so give -o a folder", destination.format);
  }
  if (options.dataset.resume && destination.kind != Destination::Kind::Folder)
    fail(Fault::Usage, "--resume needs -o with a folder");
  return destination;
}

}  // namespace runner
