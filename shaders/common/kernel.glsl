// What every kernel starts with: how it declares its constants, and where its threads are.
#ifndef COMMON_KERNEL_GLSL
#define COMMON_KERNEL_GLSL
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_spirv_intrinsics : require
#if NARROW
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#endif
// The 16-bit float that a kernel with several builds multiplies: see compile.py.
#ifdef BUILD_BFLOAT
#extension GL_EXT_bfloat16 : require
#define HALF bfloat16_t
#define HALF_TYPE BF16
#else
#define HALF float16_t
#define HALF_TYPE FP16
#endif

// The host sets specialization constants by name, and compile.py numbers them. To leave a PARAMETER unset is an error.
#define CONSTANT(need, type, name, otherwise) layout(constant_id = need) const type name = otherwise
#define PARAMETER(type, name) CONSTANT(REQUIRED, type, name, type(1))
#define OPTION(type, name, otherwise) CONSTANT(OPTIONAL, type, name, otherwise)

PARAMETER(int, THREADS);
layout(local_size_x_id = 0) in;  // The first constant.

layout(push_constant) uniform Launch {
  int first_group;
  int offsets[14];  // Of the tensor in each slot.
} launch;

layout(binding = 0) writeonly buffer Status { uint overflowed; };

// A SIZE is a parameter that may change with the size of a model's input. Each kernel is built twice, and must give the
// same bits both ways. The specialised build has its sizes as constants. The GENERIC one reads them from memory, and so
// serves every size with one pipeline. What is computed from a size is DERIVED. Where a constant is needed, as for an
// array's length, AT_MOST gives the size itself to the specialised build, and a bound on it to the generic one.
#if GENERIC
layout(binding = 13) readonly buffer Sizes { uint data[]; } sizes_words;

// A size's constant is the size itself, if the host holds it steady, or else names its place in `sizes_words`.
const uint FIRST_PLACE = 0x80000000u, PLACES = 256u;
uint size_word(uint setting) {
  if (setting - FIRST_PLACE < PLACES) return sizes_words.data[launch.offsets[13] + int(setting - FIRST_PLACE)];
  return setting;
}
#define int_from_word int
#define uint_from_word uint
#define bool_from_word bool
#define float_from_word uintBitsToFloat
#define DECLARE_SIZE(need, type, name) CONSTANT(need, uint, name##_setting, 1u); type name = type##_from_word(size_word(name##_setting))
#define DERIVED
#define AT_MOST(size, most) (most)
#else
#define DECLARE_SIZE(need, type, name) CONSTANT(need, type, name, type(1))
#define DERIVED const
#define AT_MOST(size, most) (size)
#endif
#define SIZE(type, name) DECLARE_SIZE(REQUIRED, type, name)
#define OPTIONAL_SIZE(type, name) DECLARE_SIZE(OPTIONAL, type, name)

int group_index() { return launch.first_group + int(gl_WorkGroupID.x); }
int thread_index() { return int(gl_LocalInvocationID.x); }
// Unsigned, because the last group may reach past the largest int.
uint global_index() { return uint(group_index()) * uint(THREADS) + gl_LocalInvocationID.x; }

// Needs a loaded word here, so that the compiler doesn't put its load off until some later branch. The condition is
// never true, but the compiler can't know that.
void await(uint word) {
  if (launch.first_group < -int(word >> 2)) overflowed = 1u;
}

// The same number, hidden from the compiler. It would divide by a constant size otherwise than by one in memory.
float as_variable(float x) { return uintBitsToFloat(floatBitsToUint(x) | uint(launch.first_group >> 31)); }

#define DIVIDE_UP(value, divisor) (((value) + (divisor) - 1) / (divisor))
#define UNROLL [[unroll]]

// Signed division needs extra instructions that non-negative values can skip.
int quotient(int value, int divisor) { return int(uint(value) / uint(divisor)); }
int remainder(int value, int divisor) { return int(uint(value) % uint(divisor)); }
// Removes the fastest axis from a flat index, and returns its coordinate.
int peel(inout int index, int extent) {
  int coordinate = remainder(index, extent);
  index = quotient(index, extent);
  return coordinate;
}

#endif
