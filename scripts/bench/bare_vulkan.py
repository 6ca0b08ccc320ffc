"""Prints the milliseconds that it takes to open and close Vulkan's first device: the floor under any start-up."""

import time
from ctypes import CDLL, Structure, byref, c_float, c_uint32, c_void_p, cast, pointer

INSTANCE_CREATE_INFO, DEVICE_QUEUE_CREATE_INFO, DEVICE_CREATE_INFO = 1, 2, 3


class CreateInfo(Structure):
    """VkDeviceCreateInfo. With no queues, it is also an empty VkInstanceCreateInfo."""

    _fields_ = (
        ("type", c_uint32),
        ("next", c_void_p),
        ("flags", c_uint32),
        ("queue_info_count", c_uint32),
        ("queue_infos", c_void_p),
        ("rest", c_void_p * 5),
    )


class QueueInfo(Structure):
    _fields_ = (
        ("type", c_uint32),
        ("next", c_void_p),
        ("flags", c_uint32),
        ("family", c_uint32),
        ("count", c_uint32),
        ("priorities", c_void_p),
    )


def succeed(status: int) -> None:
    if status < 0:
        raise SystemExit(f"Vulkan failed with status {status}")


def main() -> None:
    start = time.perf_counter()
    vulkan = CDLL("libvulkan.so.1")
    instance, physical, device = c_void_p(), c_void_p(), c_void_p()
    succeed(vulkan.vkCreateInstance(byref(CreateInfo(INSTANCE_CREATE_INFO)), None, byref(instance)))
    succeed(vulkan.vkEnumeratePhysicalDevices(instance, byref(c_uint32(1)), byref(physical)))
    queue = QueueInfo(DEVICE_QUEUE_CREATE_INFO, count=1, priorities=cast(pointer(c_float(1)), c_void_p))
    info = CreateInfo(DEVICE_CREATE_INFO, queue_info_count=1, queue_infos=cast(pointer(queue), c_void_p))
    succeed(vulkan.vkCreateDevice(physical, byref(info), None, byref(device)))
    vulkan.vkDestroyDevice(device, None)
    vulkan.vkDestroyInstance(instance, None)
    print((time.perf_counter() - start) * 1e3)


if __name__ == "__main__":
    main()
