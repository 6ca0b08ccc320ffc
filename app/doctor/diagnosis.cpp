#include "app/doctor/diagnosis.h"

#include <dlfcn.h>

#include <algorithm>

#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/files/json.h"
#include "tasks/limits.h"

namespace runner {
namespace {

namespace fs = std::filesystem;
using Kind = Diagnosis::Kind;

constexpr const char* kNvidiaCure =
    "NVIDIA's Vulkan driver needs libEGL, libXext and its own graphics libraries, which containers often lack. Install "
    "libegl1 and libxext6, and start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics.";
constexpr const char* kInstallCure =
    "Install your GPU's Vulkan driver: NVIDIA's own, or mesa-vulkan-drivers for AMD, Intel and software rendering. In "
    "a "
    "container, pass the GPU in: --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics, or --device "
    "/dev/dri.";

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

/// Empty if the library loads. It stays loaded, as some drivers crash when they are unloaded unused.
std::string load_error(const std::string& library) {
  return dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr ? "" : dlerror();
}

/// The variable that replaces the loader's search for drivers, if one is set.
const char* overriding_variable() {
  for (const char* name : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}) {
    if (!variable(name).empty()) return name;
  }
  return nullptr;
}

/// The files and folders in which the loader looks for drivers.
std::vector<fs::path> manifest_places() {
  std::vector<fs::path> places;
  const auto add = [&](const std::string& list, std::string_view suffix) {
    for (const std::string_view place : split(list, ':')) {
      if (!place.empty()) places.emplace_back(format("{}{}", place, suffix));
    }
  };
  if (const char* name = overriding_variable()) {
    add(variable(name), "");
    return places;
  }
  add(variable("VK_ADD_DRIVER_FILES"), "");
  const std::string home = variable("HOME");
  add(format("{}:{}:/etc:{}:{}", variable("XDG_CONFIG_HOME", home + "/.config"),
             variable("XDG_CONFIG_DIRS", "/etc/xdg"), variable("XDG_DATA_HOME", home + "/.local/share"),
             variable("XDG_DATA_DIRS", "/usr/local/share:/usr/share")),
      "/vulkan/icd.d");
  return places;
}

std::vector<fs::path> find_manifests() {
  std::vector<fs::path> manifests;
  for (const fs::path& place : manifest_places()) {
    std::error_code error;
    if (fs::is_regular_file(place, error)) manifests.push_back(place);
    for (fs::directory_iterator entry(place, error), end; !error && entry != end; entry.increment(error)) {
      if (entry->path().extension() == ".json") manifests.push_back(entry->path());
    }
  }
  std::ranges::sort(manifests);
  manifests.erase(std::unique(manifests.begin(), manifests.end()), manifests.end());
  return manifests;
}

bool is_nvidia(const Diagnosis::Driver& driver) {
  return fs::path(driver.library).filename().string().find("nvidia") != std::string::npos;
}

Diagnosis::Driver examine(const fs::path& manifest) {
  Diagnosis::Driver driver{.manifest = manifest};
  try {
    const fs::path library =
        parse_json(read_file(manifest, kMaxSettingsFileBytes)).at("ICD").at("library_path").get<std::string>();
    // A bare name is searched for, and a relative path starts at the manifest.
    driver.library = library.has_parent_path() ? manifest.parent_path() / library : library;
  } catch (const std::exception& error) {
    driver.problem = format("the manifest can't be read: {}", error.what());
    return driver;
  }
  driver.problem = load_error(driver.library);
  // NVIDIA's driver loads without libEGL, and then offers no device.
  if (driver.problem.empty() && is_nvidia(driver)) driver.problem = load_error("libEGL.so.1");
  return driver;
}

void conclude(Diagnosis& found) {
  const auto settle = [&](Kind kind, std::string summary, std::string cure) {
    if (const char* name = overriding_variable(); name != nullptr && kind != Kind::Gpu) {
      cure += format(" {} is set, which hides every other driver.", name);
    }
    found.kind = kind;
    found.summary = std::move(summary);
    found.cure = std::move(cure);
  };
  const auto is_gpu = [](const DeviceInfo& device) { return device.kind != DeviceInfo::Kind::Software; };
  const auto is_usable = [](const DeviceInfo& device) { return device.unusable.empty(); };
  const auto broken = std::ranges::find_if(found.drivers, [](const auto& driver) { return !driver.problem.empty(); });
  const bool has_nvidia = std::ranges::any_of(found.drivers, is_nvidia);

  if (std::ranges::any_of(found.devices, [&](const auto& device) { return is_gpu(device) && is_usable(device); })) {
    settle(Kind::Gpu, "Vulkan sees a GPU.", "");
  } else if (const auto gpu = std::ranges::find_if(found.devices, is_gpu); gpu != found.devices.end()) {
    settle(Kind::NoDevice, format("{} can't be used: {}.", gpu->name, gpu->unusable), "Update its driver.");
  } else if (broken != found.drivers.end()) {
    settle(
        Kind::DriverWontLoad, format("The driver of {} won't load: {}.", broken->manifest, broken->problem),
        is_nvidia(*broken) ? kNvidiaCure : "Install the library that is missing, or reinstall the driver's package.");
  } else if (std::ranges::any_of(found.devices, is_usable)) {
    settle(Kind::SoftwareOnly, "Vulkan sees only a software device, which is right but slow.",
           has_nvidia ? kNvidiaCure : kInstallCure);
  } else if (found.drivers.empty()) {
    settle(Kind::NoManifest, "No driver manifest was found, so Vulkan knows of no driver.", kInstallCure);
  } else {
    settle(Kind::NoDevice,
           "The drivers load, but none offers a usable device. You may lack access to /dev/dri or /dev/nvidia*.",
           has_nvidia ? kNvidiaCure : kInstallCure);
  }
}

}  // namespace

std::string_view to_string(Kind kind) {
  constexpr std::string_view kNames[] = {"no-loader", "no-manifest",   "driver-wont-load",
                                         "no-device", "software-only", "gpu"};
  return kNames[static_cast<int>(kind)];
}

Diagnosis diagnose(std::string_view overrides) {
  if (const std::string problem = load_error("libvulkan.so.1"); !problem.empty()) {
    return {Kind::NoLoader, format("The Vulkan loader is missing: {}.", problem),
            "Install it: libvulkan1 on Debian and Ubuntu, vulkan-loader on Fedora, vulkan-icd-loader on Arch."};
  }
  Diagnosis found;
  try {
    found.devices = list_devices(overrides);
  } catch (const Error& error) {
    if (error.fault() != Fault::NoDevice) throw;
  }
  for (const fs::path& manifest : find_manifests()) {
    Diagnosis::Driver driver = examine(manifest);
    const bool for_32_bit_programs = driver.problem.find("ELFCLASS32") != std::string::npos;
    if (!for_32_bit_programs) found.drivers.push_back(std::move(driver));
  }
  conclude(found);
  return found;
}

}  // namespace runner
