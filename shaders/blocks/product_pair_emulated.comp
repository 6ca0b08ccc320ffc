#version 450
#extension GL_GOOGLE_include_directive : require
// product_pair_matrix.comp without the matrices, for tests.
#define ELEMENT float16_t
#define ELEMENT_TYPE FP16
#define VECTOR 8
#define SUM float
#define SUM_WORD as_word
#define EMULATED
#include "blocks/product_pair.glsl"
