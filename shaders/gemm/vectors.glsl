// Loads of VECTOR narrow elements along a GEMM's depth: 16 bytes, or 8. Whatever lies past the channels or the depth
// comes back as zero in at least one operand, and as a finite number in both.
//
// Needs: ELEMENT_TYPE, and VECTOR unless the host chooses it.
// Gives: `load_x_vector`, `load_w_vector`, `decode_w_vector` and `guard_gathered`, as words.glsl does, and `add_sums`.
#ifndef GEMM_VECTORS_GLSL
#define GEMM_VECTORS_GLSL
#include "gemm/codes.glsl"

#ifndef VECTOR
PARAMETER(int, VECTOR);  // 16, or 8 where a fragment's rows are that short. Each then fills half of a shared vector.
#endif

const bool BYTES = ELEMENT_TYPE == INT8;
const bool HALF_VECTORS = BYTES && VECTOR == 8;

// Zeroes the elements from `count` on.
uvec4 keep_first(uvec4 vector, int count) { return keep_first_bits(vector, count * (BYTES ? 8 : 16)); }

uvec4 add_sums(uvec4 a, uvec4 b) { return ELEMENT_TYPE == INT8 ? a + b : as_word(as_float(a) + as_float(b)); }

vec4 largest_gathered = vec4(0);

uvec4 noted(uvec4 gathered) {
  largest_gathered = max(largest_gathered, abs(as_float(gathered)));
  return gathered;
}

// Called once after the last load, since a branch between loads would keep them from overlapping.
void guard_gathered() {
  if (ELEMENT_TYPE == FP16 && any(greaterThan(largest_gathered, vec4(LARGEST_HALF)))) overflowed = 1u;
}

// Narrows the elements from `first` to `first + 3` into their place.
void put_four(inout uvec4 vector, int first, uvec4 words) {
  if (BYTES) vector[first / 4] = narrow_bytes(words);
  else if (first == 0) vector.xy = narrow(words, ELEMENT_TYPE);
  else vector.zw = narrow(words, ELEMENT_TYPE);
}

uvec2 gated_bfloats(uvec2 values, uvec2 gates) {
  return narrow(as_word(as_float(widen(values, BF16)) * as_float(widen(gates, BF16))), BF16);
}

// An index in two parts: one that a row keeps at every depth, and one that all rows share. A load then costs one sum.
int vectors_across(ivec2 pixels) { return pixels.y * (x_stride3 / VECTOR) + pixels.x * (x_stride4 / VECTOR); }  // A stride may be negative.
int first_vector_of(Row row) { return quotient(row.image_index, VECTOR) + vectors_across(row.corner); }
int vectors_to(ivec3 depth) { return vectors_across(tap_offset(depth.xy)) + quotient(depth.z, VECTOR); }

uvec4 load_x_vector(Row row, int k) {
  uvec4 vector = uvec4(narrow_bytes(uvec4(PAD_VALUE)));
  if (!X_VECTORS) {
    UNROLL for (int first = 0; first < VECTOR; first += 4) {
      put_four(vector, first, noted(gather_x(row, k + first)));
    }
    return vector;
  }
  int index;
  if (find_input(row, split_depth(k), index) && within_depth(k)) {
    index = TRANSPOSED ? quotient(index, VECTOR) : first_vector_of(row) + vectors_to(split_depth(k));
    vector = HALF_VECTORS ? x_pairs.data[index].xyxy : x_quads.data[index];
  }
#if NARROW
  if (GATED) {
    uvec4 gates = gate_quads.data[quotient(row.first_gate + (within_depth(k) ? k : 0), VECTOR)];
    if (ELEMENT_TYPE == BF16) {
      vector = uvec4(gated_bfloats(vector.xy, gates.xy), gated_bfloats(vector.zw, gates.zw));
    } else {
      UNROLL for (int i = 0; i < 4; ++i) vector[i] = packFloat2x16(unpackFloat2x16(vector[i]) * unpackFloat2x16(gates[i]));
    }
  }
#endif
  // Any byte is finite, so zero weights are mask enough.
  if (BYTES) if (W_PACKED) if (W_BITS == 0) return vector;
  return CHANNELS % VECTOR == 0 ? vector : keep_first(vector, CHANNELS - split_depth(k).z);
}

// Quantised weights come back packed, so that their loads stay in flight until `decode_w_vector`.
uvec4 load_w_vector(int column, int k) {
  uvec4 vector = uvec4(0u);
  if (!W_VECTORS) {
    UNROLL for (int first = 0; first < VECTOR; first += 4) {
      put_four(vector, first, noted(gather_weights(column, k + first, BYTES)));
    }
    return vector;
  }
  if (W_BITS != 0) return load_codes(column, k, VECTOR);
  int index = quotient(column, VECTOR) + quotient(k, VECTOR);
  if (within_depth(k)) vector = HALF_VECTORS ? w_pairs.data[index].xyxy : w_quads.data[index];
  return W_PACKED || CHANNELS % VECTOR == 0 ? vector : keep_first(vector, CHANNELS - split_depth(k).z);
}

uvec4 decode_w_vector(uvec4 loaded) {
  if (W_BITS == 0 || !W_VECTORS) return loaded;
#if NARROW
  if (ELEMENT_TYPE == FP16 && scales_type == FP16 && W_BITS % 4 == 0) return eight_halves(loaded);
#endif
  uvec4 vector = uvec4(0u);
  UNROLL for (int first = 0; first < VECTOR; first += 4) put_four(vector, first, four_weights(loaded, first, BYTES));
  return vector;
}

#endif
