#version 450
#extension GL_GOOGLE_include_directive : require
// A convolution and the 1x1 one after it in one kernel, on cooperative matrices of a known layout.
#define ELEMENT float16_t
#define ELEMENT_TYPE FP16
#define VECTOR 8
#define SUM float
#define SUM_WORD as_word
#include "blocks/product_pair.glsl"
