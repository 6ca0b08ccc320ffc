#include "core/base/half.h"

#include <bit>
#include <cmath>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace runner {
namespace {

// Converting weights is most of a model's load time, so it uses the processor's instructions where it has them.
// Each returns how many values it converted.
#ifdef __x86_64__
[[gnu::target("f16c,avx")]] std::size_t widen_with_f16c(const std::byte* halves, std::span<float> floats) {
  std::size_t done = 0;
  for (; done + 8 <= floats.size(); done += 8) {
    const __m128i packed = _mm_loadu_si128(reinterpret_cast<const __m128i*>(halves + done * 2));
    _mm256_storeu_ps(&floats[done], _mm256_cvtph_ps(packed));
  }
  return done;
}

[[gnu::target("f16c,avx")]] std::size_t narrow_with_f16c(std::span<const float> floats, std::byte* halves, bool& fits) {
  const __m256 sign = _mm256_set1_ps(-0.0F), largest = _mm256_set1_ps(kLargestHalf),
               infinity = _mm256_set1_ps(INFINITY);
  __m256 overflows = _mm256_setzero_ps();
  std::size_t done = 0;
  for (; done + 8 <= floats.size(); done += 8) {
    const __m256 values = _mm256_loadu_ps(&floats[done]), sizes = _mm256_andnot_ps(sign, values);
    overflows = _mm256_or_ps(overflows, _mm256_and_ps(_mm256_cmp_ps(sizes, largest, _CMP_GT_OQ),
                                                      _mm256_cmp_ps(sizes, infinity, _CMP_LT_OQ)));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(halves + done * 2), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  fits &= _mm256_movemask_ps(overflows) == 0;
  return done;
}

/// Each store is a whole cache line, which a device's memory takes faster.
[[gnu::target("avx512f")]] std::size_t narrow_with_avx512(std::span<const float> floats, std::byte* halves,
                                                          bool& fits) {
  constexpr __mmask16 kAll = 0xFFFF;
  const __m512 largest = _mm512_set1_ps(kLargestHalf), infinity = _mm512_set1_ps(INFINITY);
  unsigned overflows = 0;
  std::size_t done = 0;
  for (; done + 32 <= floats.size(); done += 32) {
    __m256i packed[2];
    for (std::size_t i = 0; i < 2; ++i) {
      const __m512 values = _mm512_loadu_ps(&floats[done + 16 * i]), sizes = _mm512_abs_ps(values);
      overflows |= _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(sizes, largest, _CMP_GT_OQ), sizes, infinity, _CMP_LT_OQ);
      packed[i] = _mm512_maskz_cvtps_ph(kAll, values, _MM_FROUND_TO_NEAREST_INT);
    }
    _mm512_storeu_si512(halves + done * 2,
                        _mm512_maskz_inserti64x4(0xFF, _mm512_castsi256_si512(packed[0]), packed[1], 1));
  }
  fits &= overflows == 0;
  return done;
}
#endif

}  // namespace

float half_to_float(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t shifted = (half & 0x7FFFU) << 13;
  if ((half & 0x7C00U) == 0x7C00U) return std::bit_cast<float>(sign | 0x7F800000U | shifted);
  // The product rebiases the exponent, and normalises subnormals.
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F));
}

std::uint16_t float_to_half(float value) {
  const std::uint32_t sign = (std::bit_cast<std::uint32_t>(value) >> 16) & 0x8000U;
  const float size = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7E00U;
  if (size >= 65520.0F) return sign | 0x7C00U;
  if (size < 0x1p-14F) return sign | static_cast<std::uint32_t>(std::nearbyint(size * 0x1p24F));
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(size) - (112U << 23);
  return sign | ((bits + 0xFFFU + ((bits >> 13) & 1U)) >> 13);
}

float bfloat_to_float(std::uint16_t bfloat) {
  return std::bit_cast<float>(std::uint32_t{bfloat} << 16);
}

std::uint16_t float_to_bfloat(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40U;
  return (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
}

bool converts_halves_quickly() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

void halves_to_floats(const void* halves, std::span<float> floats) {
  const auto* bytes = static_cast<const std::byte*>(halves);
  std::size_t done = 0;
#ifdef __x86_64__
  if (converts_halves_quickly()) done = widen_with_f16c(bytes, floats);
#endif
  for (; done < floats.size(); ++done) {
    std::uint16_t half = 0;
    std::memcpy(&half, bytes + done * 2, 2);
    floats[done] = half_to_float(half);
  }
}

bool floats_to_halves(std::span<const float> floats, void* halves) {
  bool fits = true;
  auto* bytes = static_cast<std::byte*>(halves);
  std::size_t done = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) done = narrow_with_avx512(floats, bytes, fits);
  if (converts_halves_quickly()) done += narrow_with_f16c(floats.subspan(done), bytes + done * 2, fits);
#endif
  for (; done < floats.size(); ++done) {
    const std::uint16_t half = float_to_half(floats[done]);
    std::memcpy(bytes + done * 2, &half, 2);
    fits &= std::fabs(floats[done]) <= kLargestHalf || !std::isfinite(floats[done]);
  }
  return fits;
}

}  // namespace runner
