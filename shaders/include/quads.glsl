// Cooperative matrices whose elements we place ourselves. Vulkan leaves a fragment's layout to the driver, so the host
// uses this only where quad_probe_matrix.comp has shown it to hold:
//
// A subgroup is 8 quads of 4 lanes. Quad q holds lines q and q + 8 (rows on the left, columns on the right), and each
// of its lanes 8 bytes of each line. Which depths those are doesn't matter, as long as both sides agree. In the sums,
// lane l of quad q has rows q and q + 8, at columns 2l, 2l + 1, 2l + 8 and 2l + 9.
#define QUAD_MATRICES(Name, ELEMENT, SUM, DEPTH, UNPACK)                                                    \
  coopmat<SUM, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> multiply_##Name(                          \
      uvec4 left_words, uvec4 right_words, coopmat<SUM, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> sums) { \
    coopmat<ELEMENT, gl_ScopeSubgroup, 16, DEPTH, gl_MatrixUseA> left;                                      \
    coopmat<ELEMENT, gl_ScopeSubgroup, DEPTH, 16, gl_MatrixUseB> right;                                     \
    UNROLL for (int i = 0; i < DEPTH / 2; ++i) {                                                            \
      left[i] = UNPACK(left_words[i / (DEPTH / 8)])[i % (DEPTH / 8)];                                       \
      right[i] = UNPACK(right_words[i / (DEPTH / 8)])[i % (DEPTH / 8)];                                     \
    }                                                                                                       \
    return coopMatMulAdd(left, right, sums);                                                                \
  }

#define QuadSums(SUM) coopmat<SUM, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define UNPACK_BYTES(word) unpack8(int(word))
#define HALF_QUADS(Name) QUAD_MATRICES(Name, float16_t, float, 16, unpackFloat2x16)
#define BYTE_QUADS(Name) QUAD_MATRICES(Name, int8_t, int, 32, UNPACK_BYTES)
