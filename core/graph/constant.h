#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <variant>

#include "core/base/hash.h"
#include "core/graph/tensor.h"

namespace runner {

/// Floats that stay where the file has them, possibly unaligned.
struct BorrowedFloats {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
  bool half = false;
};

/// Value i is `codes[i] * scales[g] + offsets[g]`, where g is `i / group_size`.
struct QuantisedValues {
  int bits = 8;  ///< Codes are two's complement numbers of this width.
  std::vector<std::int8_t> codes;
  Index group_size = 1;
  std::vector<float> scales;   ///< Empty for an integer constant, whose values are the codes.
  std::vector<float> offsets;  ///< Empty when all are zero.
};

class Constant;

/// Floats that are made of other constants', one for one, as they are read, so that no second copy is kept.
struct DerivedFloats {
  std::vector<std::shared_ptr<const Constant>> sources;
  Digest recipe;  ///< Stands for what `read` does with the sources.
  bool only_reorders = false;
  std::function<void(Index first, std::span<float> values)> read;
};

/// An immutable tensor that keeps its compact encoding, so that weights reach the device without being expanded.
/// Safe to read from several threads.
class Constant {
 public:
  using Encoding = std::variant<Tensor, BorrowedFloats, QuantisedValues, DerivedFloats>;

  explicit Constant(const Tensor& tensor) : Constant(tensor.type(), tensor) {}
  /// Fails if the encoding doesn't hold exactly the type's elements.
  Constant(TensorType type, Encoding encoding);

  const TensorType& type() const { return type_; }
  const Encoding& encoding() const { return encoding_; }
  const QuantisedValues* quantised() const { return std::get_if<QuantisedValues>(&encoding_); }

  /// Decodes the run of values that starts at `first`. Integers are converted.
  void read(Index first, std::span<float> values) const;
  /// All values, decoded on first use.
  const Tensor& tensor() const;
  /// Stands for the type and the values.
  const Digest& digest() const;
  /// Of the values that are finite.
  struct Magnitudes {
    /// Below this, fp16 keeps at most four of a number's bits.
    static constexpr float kFaint = 0x1p-20F;

    /// The reciprocal of fp16's largest number.
    static constexpr float kTiny = 1 / 65504.0F;

    float largest = 0, root_mean_square = 0;
    Index faint = 0, tiny = 0;  ///< How many are below each of those, and not zero.
  };
  const Magnitudes& magnitudes() const;
  float largest() const { return magnitudes().largest; }

 private:
  TensorType type_;
  Encoding encoding_;
  mutable std::once_flag decoded_once_, digested_once_, measured_once_;
  mutable std::unique_ptr<Tensor> decoded_;
  mutable Digest digest_;
  mutable Magnitudes magnitudes_;
};

using ConstantPtr = std::shared_ptr<const Constant>;

}  // namespace runner
