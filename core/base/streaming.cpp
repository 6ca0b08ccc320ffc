#include "core/base/streaming.h"

#include <algorithm>
#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace runner {
namespace {

// A device's memory takes a write of a whole cache line as one packet. Both of these take whole, aligned lines.
#ifdef __x86_64__
constexpr std::size_t kLineBytes = 64;

[[gnu::target("avx512f")]] void stream_with_avx512(std::span<const std::byte> lines, std::byte* target) {
  for (std::size_t i = 0; i < lines.size(); i += sizeof(__m512i))
    _mm512_stream_si512(reinterpret_cast<__m512i*>(target + i), _mm512_loadu_si512(&lines[i]));
}

void stream_with_sse(std::span<const std::byte> lines, std::byte* target) {
  for (std::size_t i = 0; i < lines.size(); i += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + i),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(&lines[i])));
}
#endif

}  // namespace

void stream_bytes(std::span<const std::byte> source, std::byte* target) {
#ifdef __x86_64__
  const std::size_t head = std::min(source.size(), -reinterpret_cast<std::uintptr_t>(target) % kLineBytes);
  target = std::ranges::copy(source.first(head), target).out;
  const auto lines = source.subspan(head, (source.size() - head) / kLineBytes * kLineBytes);
  (__builtin_cpu_supports("avx512f") ? stream_with_avx512 : stream_with_sse)(lines, target);
  _mm_sfence();  // Other writes may overtake these.
  source = source.subspan(head + lines.size());
  target += lines.size();
#endif
  std::ranges::copy(source, target);
}

}  // namespace runner
