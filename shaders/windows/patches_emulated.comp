#version 450
#extension GL_GOOGLE_include_directive : require
// patches_matrix.comp without the matrices, for tests.
#define SUM float
#define EMULATED
#include "windows/patches.glsl"
