#pragma once

// Vulkan-Hpp, trimmed. It takes seconds to compile, so few files include it.
#define VK_NO_PROTOTYPES
#define VULKAN_HPP_NO_CONSTRUCTORS
#define VULKAN_HPP_NO_SETTERS
#define VULKAN_HPP_NO_SMART_HANDLE
#define VULKAN_HPP_NO_SPACESHIP_OPERATOR
#define VULKAN_HPP_NO_TO_STRING
#include <vulkan/vulkan_raii.hpp>

#include "core/base/error.h"

namespace runner {

/// Throws our error for a failed Vulkan call.
[[noreturn]] void throw_vulkan_error(const vk::SystemError& error);

template <typename Action>
decltype(auto) translating_errors(Action&& action) {
  try {
    return action();
  } catch (const vk::SystemError& error) {
    throw_vulkan_error(error);
  }
}

template <typename Container>
std::uint32_t count_of(const Container& container) {
  return static_cast<std::uint32_t>(std::size(container));
}

}  // namespace runner
