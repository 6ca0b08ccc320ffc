#pragma once

#include "app/dataset/items.h"
#include "app/options.h"

namespace runner {

/// What `-o` and `--format` ask for.
struct Destination {
  enum class Kind : std::uint8_t {
    None,
    File,    ///< One item's result.
    Stack,   ///< An .npy with a row for each item.
    Folder,  ///< Files that mirror the inputs.
    Stream,  ///< Every item's result, in order, on stdout.
  } kind = Kind::None;
  std::filesystem::path path;
  std::string format;

  bool holds_pictures() const { return format == "png" || format == "jpg" || format == "y4m"; }
  bool holds_one_tensor() const { return format == "npy" || format == "txt" || format == "bin" || format == "wav"; }
};

/// Whether the flags name a file that has room for only one item.
bool holds_one_item(const ResultFlags& flags);
/// Fails with `Fault::Usage` if the flags don't go together.
Destination choose_destination(const Options& options, const Items& items, std::string_view task);

}  // namespace runner
