// What every kernel starts with. Specialization constant ids: kernels own 0-99, tensors 100-299, the epilogue 300-399.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_spirv_intrinsics : require
#if NARROW
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#endif

#define PARAMETER(id, type, name) layout(constant_id = id) const type name = type(1)

PARAMETER(99, int, THREADS);
layout(local_size_x_id = 99) in;

layout(push_constant) uniform Launch {
  int first_group;
  int offsets[12];
} launch;

layout(binding = 0) writeonly buffer Status { uint overflowed; };

int group_index() { return launch.first_group + int(gl_WorkGroupID.x); }
int thread_index() { return int(gl_LocalInvocationID.x); }
// Unsigned, because the last group may reach past the largest int.
uint global_index() { return uint(group_index()) * uint(THREADS) + gl_LocalInvocationID.x; }

// Needs a loaded word here, so that the compiler doesn't put its load off until some later branch. The condition is
// never true, but the compiler can't know that.
void await(uint word) {
  if (launch.first_group < -int(word >> 2)) overflowed = 1u;
}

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
