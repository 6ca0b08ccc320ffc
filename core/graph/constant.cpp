#include "core/graph/constant.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/base/error.h"
#include "core/base/half.h"

namespace runner {
namespace {

template <typename T>
Digest digest_of_values(const std::vector<T>& values) {
  return digest_of(std::as_bytes(std::span(values)));
}

void dequantise(const QuantisedValues& source, Index first, std::span<float> values) {
  if (source.scales.empty()) {
    std::copy_n(source.codes.begin() + first, values.size(), values.begin());
    return;
  }
  const Index end = first + std::ssize(values);
  for (Index i = first; i < end;) {
    const Index group = i / source.group_size;
    const float scale = source.scales[group];
    const float offset = source.offsets.empty() ? 0.0F : source.offsets[group];
    for (const Index stop = std::min(end, (group + 1) * source.group_size); i < stop; ++i) {
      values[i - first] = static_cast<float>(source.codes[i]) * scale + offset;
    }
  }
}

/// Loops over whole blocks vectorise.
using Block = std::array<float, 1024>;

/// Drops signs, zeroes infinity and NaN, and gives the largest. Magnitudes order as their bits do.
float keep_finite_magnitudes(Block& block) {
  constexpr std::int32_t kInfinityBits = 0x7F800000;
  std::int32_t most = 0;
  for (float& value : block) {
    const std::int32_t bits = std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF;
    const std::int32_t finite = bits & -static_cast<std::int32_t>(bits < kInfinityBits);
    most = std::max(most, finite);
    value = std::bit_cast<float>(finite);
  }
  return std::bit_cast<float>(most);
}

int count_below(const Block& magnitudes, float limit) {
  const auto limit_bits = std::bit_cast<std::uint32_t>(limit);
  int count = 0;
  // Zero wraps round to the largest number.
  for (const float value : magnitudes)
    count += static_cast<int>(std::bit_cast<std::uint32_t>(value) - 1 < limit_bits - 1);
  return count;
}

/// Of the values times `scale`, which keeps the squares within a float's range.
double sum_of_squares(const Block& block, float scale) {
  std::array<float, 16> sums{};
  for (std::size_t first = 0; first < block.size(); first += sums.size()) {
    for (std::size_t lane = 0; lane < sums.size(); ++lane) {
      const float value = block[first + lane] * scale;
      sums[lane] += value * value;
    }
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// These two fill in all but the root mean square, and return the sum of squares.

double measure_magnitudes(const Constant& constant, Constant::Magnitudes& found) {
  double squares = 0;
  Block block;
  const Index count = element_count(constant.type().shape);
  for (Index first = 0; first < count; first += std::ssize(block)) {
    if (count - first < std::ssize(block)) block = {};
    constant.read(first, std::span(block).first(std::min(std::ssize(block), count - first)));
    const float peak = keep_finite_magnitudes(block);
    found.largest = std::max(found.largest, peak);
    found.faint += count_below(block, Constant::Magnitudes::kFaint);
    found.tiny += count_below(block, Constant::Magnitudes::kTiny);
    if (std::isnormal(peak)) squares += sum_of_squares(block, 1 / peak) * peak * peak;
  }
  return squares;
}

double pool_magnitudes(std::span<const ConstantPtr> parts, Constant::Magnitudes& found) {
  double squares = 0;
  for (const ConstantPtr& part : parts) {
    const Constant::Magnitudes& own = part->magnitudes();
    found.largest = std::max(found.largest, own.largest);
    found.faint += own.faint;
    found.tiny += own.tiny;
    squares +=
        std::pow(static_cast<double>(own.root_mean_square), 2) * static_cast<double>(element_count(part->type().shape));
  }
  return squares;
}

}  // namespace

Constant::Constant(TensorType type, Encoding encoding) : type_(std::move(type)), encoding_(std::move(encoding)) {
  const Index count = element_count(type_.shape);
  Index held = 0;
  if (const auto* borrowed = std::get_if<BorrowedFloats>(&encoding_)) {
    held = std::ssize(borrowed->bytes) / (borrowed->half ? 2 : 4);
  } else if (const auto* values = quantised()) {
    held = std::ssize(values->codes);
    require(is_integer(type_.dtype) ? values->scales.empty()
                                    : values->group_size > 0 && values->group_size * std::ssize(values->scales) == held,
            "{} scales don't fit {} weights", values->scales.size(), held);
    require(values->offsets.empty() || values->offsets.size() == values->scales.size(), "offsets don't match scales");
  } else if (const auto* derived = std::get_if<DerivedFloats>(&encoding_)) {
    for (const ConstantPtr& source : derived->sources) held += element_count(source->type().shape);
  } else {
    held = std::get<Tensor>(encoding_).size();
  }
  if (held != count) fail(Fault::BadInput, "{} values don't fill shape {}", held, to_string(type_.shape));
  if (auto* plain = std::get_if<Tensor>(&encoding_); plain != nullptr && plain->shape() != type_.shape) {
    *plain = plain->reshaped(type_.shape);
  }
}

void Constant::read(Index first, std::span<float> values) const {
  if (values.empty()) return;
  if (const auto* borrowed = std::get_if<BorrowedFloats>(&encoding_)) {
    if (borrowed->half) {
      halves_to_floats(&borrowed->bytes[first * 2], values);
    } else {
      std::memcpy(values.data(), &borrowed->bytes[first * 4], values.size_bytes());
    }
  } else if (quantised() != nullptr) {
    dequantise(*quantised(), first, values);
  } else if (const auto* derived = std::get_if<DerivedFloats>(&encoding_)) {
    derived->read(first, values);
  } else if (is_integer(type_.dtype)) {
    std::copy_n(std::get<Tensor>(encoding_).ints().begin() + first, values.size(), values.begin());
  } else {
    std::copy_n(std::get<Tensor>(encoding_).floats().begin() + first, values.size(), values.begin());
  }
}

const Tensor& Constant::tensor() const {
  if (const auto* plain = std::get_if<Tensor>(&encoding_)) return *plain;
  std::call_once(decoded_once_, [this] {
    decoded_ = std::make_unique<Tensor>(type_);
    if (is_integer(type_.dtype)) {
      std::ranges::copy(quantised()->codes, decoded_->ints().begin());
    } else {
      read(0, decoded_->floats());
    }
  });
  return *decoded_;
}

const Digest& Constant::digest() const {
  std::call_once(digested_once_, [this] {
    Hasher hasher;
    hasher.add(type_.dtype, type_.shape, encoding_.index());
    if (const auto* borrowed = std::get_if<BorrowedFloats>(&encoding_)) {
      hasher.add(borrowed->half, digest_of(borrowed->bytes));
    } else if (const auto* values = quantised()) {
      hasher.add(values->bits, values->group_size, digest_of_values(values->codes), digest_of_values(values->scales),
                 digest_of_values(values->offsets));
    } else if (const auto* derived = std::get_if<DerivedFloats>(&encoding_)) {
      for (const ConstantPtr& source : derived->sources) hasher.add(source->digest());
      hasher.add(derived->recipe);
    } else {
      hasher.add(digest_of(std::get<Tensor>(encoding_).bytes()));
    }
    digest_ = hasher.finish();
  });
  return digest_;
}

const Constant::Magnitudes& Constant::magnitudes() const {
  std::call_once(measured_once_, [this] {
    const auto* derived = std::get_if<DerivedFloats>(&encoding_);
    const double squares = derived != nullptr && derived->only_reorders ? pool_magnitudes(derived->sources, magnitudes_)
                                                                        : measure_magnitudes(*this, magnitudes_);
    const double mean_square = squares / static_cast<double>(std::max<Index>(element_count(type_.shape), 1));
    magnitudes_.root_mean_square = static_cast<float>(std::sqrt(mean_square));
  });
  return magnitudes_;
}

}  // namespace runner
