// Strided tensors of any element type. INPUT(x, slot) and OUTPUT(y, slot) declare one, with its constants and functions.
// Values travel as 32-bit words: a float's bits, or an int. Coordinates are right-aligned in six axes, and the
// four-element forms run along the last axis. The host may leave an OPTIONAL one unbound, if nothing then reaches it.
#ifndef COMMON_TENSOR_GLSL
#define COMMON_TENSOR_GLSL
#include "common/kernel.glsl"

const int FP32 = 0, FP16 = 1, BF16 = 2, INT32 = 3, INT8 = 4;
const float LARGEST_HALF = 65504.0;

#define Coordinates int[6]
Coordinates at(int a, int b, int c, int d) { return Coordinates(0, 0, a, b, c, d); }
Coordinates at(int a, int b, int c) { return Coordinates(0, 0, 0, a, b, c); }
Coordinates at(int a, int b) { return Coordinates(0, 0, 0, 0, a, b); }

#define as_float uintBitsToFloat
#define as_word floatBitsToUint

uvec4 widen(uvec2 pairs, int type) {
  if (type == FP16) return as_word(vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)));
  return uvec4(pairs.x << 16, pairs.x & 0xFFFF0000u, pairs.y << 16, pairs.y & 0xFFFF0000u);
}

uvec4 widen_bytes(uint bytes) { return uvec4(ivec4(uvec4(bytes) << uvec4(24, 16, 8, 0)) >> 24); }

uvec2 narrow(uvec4 words, int type) {
#if NARROW
  // A conversion follows the kernel's rounding mode. Some drivers' packHalf2x16 truncates.
  if (type == FP16) return uvec2(packFloat2x16(f16vec2(as_float(words.xy))), packFloat2x16(f16vec2(as_float(words.zw))));
#endif
#ifdef BUILD_BFLOAT
  u16vec4 bits = bfloat16BitsToUintEXT(bf16vec4(as_float(words)));
  return uvec2(pack32(bits.xy), pack32(bits.zw));
#else
  uvec4 rounded = mix(words + 0x7FFFu + ((words >> 16) & 1u), uvec4(0x7FC00000u), isnan(as_float(words)));
  return (rounded.xz >> 16) | (rounded.yw & 0xFFFF0000u);
#endif
}

uint narrow_bytes(uvec4 words) {
#if NARROW
  return pack32(u8vec4(words));
#else
  uvec4 placed = (words & 0xFFu) << uvec4(0, 8, 16, 24);
  return placed.x | placed.y | placed.z | placed.w;
#endif
}

uvec4 keep_first_bits(uvec4 vector, int count) {
  ivec4 bits = clamp(ivec4(count) - ivec4(0, 32, 64, 96), 0, 32);
  return uvec4(bitfieldExtract(vector.x, 0, bits.x), bitfieldExtract(vector.y, 0, bits.y),
               bitfieldExtract(vector.z, 0, bits.z), bitfieldExtract(vector.w, 0, bits.w));
}

// Infinities are exact in fp16, so only finite values can overflow. The sum drops the sign and wraps the others
// round to small numbers, which leaves one comparison and no branch.
void guard_half(uvec4 first, uvec4 second) {
  uvec4 size = max(first * 2u + 0x01000000u, second * 2u + 0x01000000u);
  if (max(max(size.x, size.y), max(size.z, size.w)) > as_word(LARGEST_HALF) * 2u + 0x01000000u) overflowed = 1u;
}

void guard_half(uvec4 words) { guard_half(words, words); }

// t_vector says that four elements from any multiple of four along the last axis are adjacent and aligned, and t_wide
// the same of eight.
#define TENSOR_LAYOUT(t, slot, need)                                                                            \
  CONSTANT(need, int, t##_type, int(1));                                                                        \
  DECLARE_SIZE(need, bool, t##_vector);                                                                         \
  DECLARE_SIZE(need, int, t##_stride0);                                                                         \
  DECLARE_SIZE(need, int, t##_stride1);                                                                         \
  DECLARE_SIZE(need, int, t##_stride2);                                                                         \
  DECLARE_SIZE(need, int, t##_stride3);                                                                         \
  DECLARE_SIZE(need, int, t##_stride4);                                                                         \
  DECLARE_SIZE(need, int, t##_stride5);                                                                         \
  DECLARE_SIZE(need, bool, t##_wide);                                                                           \
  int t##_index(Coordinates c) {                                                                                \
    return launch.offsets[slot] + c[0] * t##_stride0 + c[1] * t##_stride1 + c[2] * t##_stride2 +                \
           c[3] * t##_stride3 + c[4] * t##_stride4 + c[5] * t##_stride5;                                        \
  }

#define TENSOR_BUFFERS(t, slot, access)                                                                         \
  layout(binding = slot) access buffer t##_Words { uint data[]; } t##_words;                                    \
  layout(binding = slot) access buffer t##_Pairs { uvec2 data[]; } t##_pairs;                                   \
  layout(binding = slot) access buffer t##_Quads { uvec4 data[]; } t##_quads;

#define TENSOR_LOADS(t)                                                                                         \
  uint t##_load(int index) {                                                                                    \
    if (t##_type == FP32 || t##_type == INT32) return t##_words.data[index];                                    \
    if (t##_type == INT8) return uint(bitfieldExtract(int(t##_words.data[index >> 2]), (index & 3) * 8, 8));    \
    return widen(uvec2(t##_words.data[index >> 1] >> ((index & 1) * 16)), t##_type).x;                          \
  }                                                                                                             \
  /* Four elements as they lie in memory. Nothing waits for them until they are unpacked. */                    \
  uvec4 t##_fetch4(int index, int count) {                                                                      \
    if (t##_vector) {                                                                                           \
      if (t##_type == FP32 || t##_type == INT32) return t##_quads.data[index >> 2];                             \
      if (t##_type == INT8) return uvec4(t##_words.data[index >> 2], 0u, 0u, 0u);                               \
      return uvec4(t##_pairs.data[index >> 2], 0u, 0u);                                                         \
    }                                                                                                           \
    if (t##_stride5 == 0) return uvec4(t##_load(index));                                                        \
    uvec4 words;                                                                                                \
    UNROLL for (int i = 0; i < 4; ++i) words[i] = t##_load(index + min(i, count - 1) * t##_stride5);            \
    return words;                                                                                               \
  }                                                                                                             \
  void t##_fetch8(int index, out uvec4 first, out uvec4 second) {                                               \
    if (t##_wide && t##_type != FP32 && t##_type != INT32) {                                                    \
      uvec4 both = t##_type == INT8 ? t##_pairs.data[index >> 3].xxyy : t##_quads.data[index >> 3];             \
      first = uvec4(both.xy, 0u, 0u);                                                                           \
      second = uvec4(both.zw, 0u, 0u);                                                                          \
    } else {                                                                                                    \
      first = t##_fetch4(index, 4);                                                                             \
      second = t##_fetch4(index + 4 * t##_stride5, 4);                                                          \
    }                                                                                                           \
  }                                                                                                             \
  uvec4 t##_unpack4(uvec4 fetched) {                                                                            \
    if (!t##_vector || t##_type == FP32 || t##_type == INT32) return fetched;                                   \
    return t##_type == INT8 ? widen_bytes(fetched.x) : widen(fetched.xy, t##_type);                             \
  }                                                                                                             \
  /* Lanes from `count` on are undefined. */                                                                    \
  uvec4 t##_load4(int index, int count) { return t##_unpack4(t##_fetch4(index, count)); }                       \
  float t##_float(int index) { return as_float(t##_load(index)); }                                              \
  vec4 t##_float4(int index, int count) { return as_float(t##_load4(index, count)); }

#if NARROW
#define SMALL_STORES(t, slot)                                                                                   \
  layout(binding = slot) writeonly buffer t##_Shorts { uint16_t data[]; } t##_shorts;                           \
  layout(binding = slot) writeonly buffer t##_Bytes { uint8_t data[]; } t##_bytes;                              \
  void t##_store_small(int index, uint word) {                                                                  \
    if (t##_type == INT8) t##_bytes.data[index] = uint8_t(word);                                                \
    else t##_shorts.data[index] = uint16_t(narrow(uvec4(word), t##_type).x);                                    \
  }
#else
#define SMALL_STORES(t, slot) void t##_store_small(int index, uint word) {}
#endif

#define TENSOR_STORES(t, slot)                                                                                  \
  SMALL_STORES(t, slot)                                                                                         \
  void t##_store(int index, uint word) {                                                                        \
    if (t##_type == FP16) guard_half(uvec4(word));                                                              \
    if (t##_type == FP32 || t##_type == INT32) t##_words.data[index] = word;                                    \
    else t##_store_small(index, word);                                                                          \
  }                                                                                                             \
  /* Writes the first `count` lanes, and nothing else. */                                                       \
  void t##_store4(int index, int count, uvec4 words) {                                                          \
    if (t##_vector && count >= 4) {                                                                             \
      if (t##_type == FP16) guard_half(words);                                                                  \
      if (t##_type == FP32 || t##_type == INT32) t##_quads.data[index >> 2] = words;                            \
      else if (t##_type == INT8) t##_words.data[index >> 2] = narrow_bytes(words);                              \
      else t##_pairs.data[index >> 2] = narrow(words, t##_type);                                                \
    } else {                                                                                                    \
      UNROLL for (int i = 0; i < 4; ++i) if (i < count) t##_store(index + i * t##_stride5, words[i]);           \
    }                                                                                                           \
  }                                                                                                             \
  void t##_store8(int index, uvec4 first, uvec4 second) {                                                       \
    if (t##_wide && t##_type != FP32 && t##_type != INT32) {                                                    \
      if (t##_type == FP16) guard_half(first, second);                                                          \
      if (t##_type == INT8) t##_pairs.data[index >> 3] = uvec2(narrow_bytes(first), narrow_bytes(second));      \
      else t##_quads.data[index >> 3] = uvec4(narrow(first, t##_type), narrow(second, t##_type));               \
    } else {                                                                                                    \
      t##_store4(index, 4, first);                                                                              \
      t##_store4(index + 4 * t##_stride5, 4, second);                                                           \
    }                                                                                                           \
  }

#define INPUT(t, slot) TENSOR_LAYOUT(t, slot, REQUIRED) TENSOR_BUFFERS(t, slot, readonly) TENSOR_LOADS(t)
#define OUTPUT(t, slot) TENSOR_LAYOUT(t, slot, REQUIRED) TENSOR_BUFFERS(t, slot, writeonly) TENSOR_STORES(t, slot)
#define OPTIONAL_INPUT(t, slot) TENSOR_LAYOUT(t, slot, OPTIONAL) TENSOR_BUFFERS(t, slot, readonly) TENSOR_LOADS(t)
#define OPTIONAL_OUTPUT(t, slot) TENSOR_LAYOUT(t, slot, OPTIONAL) TENSOR_BUFFERS(t, slot, writeonly) TENSOR_STORES(t, slot)

#endif
