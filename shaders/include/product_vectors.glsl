// Loads of 16 bytes along a product's depth, for the matrix kernels. The includer defines VECTOR, the elements in
// one, and ELEMENT_TYPE. Whatever lies past the channels or the depth comes back as zero in at least one operand, and
// as a finite number in both.

// Zeroes the elements from `count` on.
uvec4 keep_first(uvec4 vector, int count) {
  ivec4 bits = clamp(ivec4(count * (128 / VECTOR)) - ivec4(0, 32, 64, 96), 0, 32);
  return uvec4(bitfieldExtract(vector.x, 0, bits.x), bitfieldExtract(vector.y, 0, bits.y),
               bitfieldExtract(vector.z, 0, bits.z), bitfieldExtract(vector.w, 0, bits.w));
}

vec4 largest_gathered = vec4(0);

// Called once after the last load, since a branch between loads would keep them from overlapping.
void guard_gathered() {
  if (ELEMENT_TYPE == FP16 && any(greaterThan(largest_gathered, vec4(LARGEST_HALF)))) overflowed = 1u;
}

uvec4 pack_vector(uvec4 words[VECTOR / 4]) {
#if VECTOR == 16
  return uvec4(narrow_bytes(words[0]), narrow_bytes(words[1]), narrow_bytes(words[2]), narrow_bytes(words[3]));
#else
  largest_gathered = max(largest_gathered, max(abs(as_float(words[0])), abs(as_float(words[1]))));
  return uvec4(narrow(words[0], ELEMENT_TYPE), narrow(words[1], ELEMENT_TYPE));
#endif
}

uvec4 load_x_vector(Row row, int k) {
  if (!X_VECTORS) {
    uvec4 words[VECTOR / 4];
    UNROLL for (int i = 0; i < VECTOR / 4; ++i) words[i] = gather_x(row, k + i * 4);
    return pack_vector(words);
  }
  int index;
  bool found = find_input(row, split_depth(k), index);
  uvec4 vector = uvec4(narrow_bytes(uvec4(PAD_VALUE)));
  if (found && within_depth(k)) vector = x_quads.data[quotient(index, VECTOR)];
  if (GATED) {
    uvec4 gates = gate_quads.data[quotient(row.first_gate + (within_depth(k) ? k : 0), VECTOR)];
    UNROLL for (int i = 0; i < 4; ++i) vector[i] = packFloat2x16(unpackFloat2x16(vector[i]) * unpackFloat2x16(gates[i]));
  }
  return CHANNELS % VECTOR == 0 ? vector : keep_first(vector, CHANNELS - split_depth(k).z);
}

uvec4 load_w_vector(int column, int k) {
  if (!W_VECTORS) {
    uvec4 words[VECTOR / 4];
    UNROLL for (int i = 0; i < VECTOR / 4; ++i) words[i] = gather_w(column, k + i * 4);
    return pack_vector(words);
  }
  uvec4 vector = uvec4(0u);
  if (within_depth(k)) vector = w_quads.data[quotient(column, VECTOR) + quotient(k, VECTOR)];
  return W_PACKED || CHANNELS % VECTOR == 0 ? vector : keep_first(vector, CHANNELS - split_depth(k).z);
}
