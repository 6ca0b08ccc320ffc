#define VMA_IMPLEMENTATION
#include "runtime/vulkan/vma.h"
