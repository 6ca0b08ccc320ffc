#pragma once

#include <cstdint>
#include <span>

namespace runner {

inline constexpr float kLargestHalf = 65504.0F;

/// Conversions of 16-bit floats, held as their bits. Narrowing rounds to nearest even.
float half_to_float(std::uint16_t half);
std::uint16_t float_to_half(float value);
float bfloat_to_float(std::uint16_t bfloat);
std::uint16_t float_to_bfloat(float value);

/// Bulk forms. `halves` need not be aligned.
void halves_to_floats(const void* halves, std::span<float> floats);
/// False if a finite value was past `kLargestHalf`. It only writes `halves`, which may be a device's memory.
bool floats_to_halves(std::span<const float> floats, void* halves);
/// Whether the processor converts in bulk as fast as it copies.
bool converts_halves_quickly();

}  // namespace runner
