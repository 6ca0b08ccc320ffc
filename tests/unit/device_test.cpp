#include "runtime/vulkan/device.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "core/base/error.h"
#include "runtime/vulkan/cache_folder.h"
#include "runtime/vulkan/overrides.h"

namespace runner {
namespace {

namespace fs = std::filesystem;
using Kind = DeviceInfo::Kind;

const std::vector<DeviceInfo> kWorkstation{
    {Kind::Software, 0, "llvmpipe (LLVM 20)", "00000000-0000-0000-0000-000000000000"},
    {Kind::Integrated, 1, "Intel(R) UHD Graphics 770", "11111111-0000-0000-0000-000000000000"},
    {Kind::Discrete, 2, "NVIDIA GeForce RTX 4090", "2222aaaa-0000-0000-0000-000000000000"},
    {Kind::Discrete, 3, "NVIDIA GeForce RTX 4090", "3333bbbb-0000-0000-0000-000000000000"},
};

/// The chosen index, or minus the exit code.
int choice(std::span<const DeviceInfo> devices, const DeviceOptions& options) {
  try {
    return choose_device(devices, options).index;
  } catch (const Error& error) {
    return -static_cast<int>(error.fault());
  }
}

TEST(ChooseDevice, PrefersDiscreteThenIntegratedThenSoftware) {
  const std::span devices(kWorkstation);
  EXPECT_EQ(choice(devices, {}), 2);
  EXPECT_EQ(choice(devices.first(2), {}), 1);
  EXPECT_EQ(choice(devices.first(1), {}), 0);
  EXPECT_EQ(choice(devices.first(1), {.require_gpu = true}), -5);
  EXPECT_EQ(choice({}, {}), -5);
}

TEST(ChooseDevice, PassesOverWhatItCannotUse) {
  std::vector<DeviceInfo> devices = kWorkstation;
  devices[2].unusable = devices[3].unusable = "too old";
  EXPECT_EQ(choice(devices, {}), 1);
  EXPECT_EQ(choice(devices, {.selector = "2"}), -5);
}

TEST(ChooseDevice, SelectsByIndexNameOrUuid) {
  const std::pair<const char*, int> cases[] = {
      {"3", 3},       {"0", 0},    {"intel", 1},
      {"770", 1},     {"RTX", -2}, {"3333bbbb-0000-0000-0000-000000000000", 3},
      {"4090", -2},   {"4", -5},   {"GPU-2222AAAA000000000000000000000000", 2},
      {"Radeon", -5}, {"-1", -5},  {"all", -2},
  };
  for (const auto& [selector, index] : cases)
    EXPECT_EQ(choice(kWorkstation, {.selector = selector}), index) << selector;
}

TEST(Overrides, RefusesWhatItDoesNotKnow) {
  const Overrides overrides = parse_overrides("no-matrix,,max-groups=16,corrupt=a=b");
  EXPECT_TRUE(overrides.no_matrix && !overrides.no_narrow);
  EXPECT_EQ(overrides.max_groups, 16);
  EXPECT_EQ(overrides.corrupt, "a=b");
  for (const char* bad : {"no-matrx", "max-groups", "max-groups=0", "max-groups=1x", "validate=1", "corrupt="}) {
    EXPECT_THROW(parse_overrides(bad), Error) << bad;
  }
}

TEST(Overrides, MaskWhatDependsOnThem) {
  for (const char* mask : {"no-matrix", "no-narrow", "no-subgroups"}) {
    const Capabilities left = Device({.overrides = mask}).info().capabilities;
    EXPECT_FALSE(left.half_matrix || left.int8_matrix || left.bfloat_matrix || left.half_quads != Quads::None) << mask;
  }
}

class CacheFolderTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder_), fs::directory_iterator()}; }

  const fs::path folder_ = fs::path(testing::TempDir()) / format("runner-cache-test-{}", getpid());
  const Digest owner_{1, 2}, key_{3, 4};
};

TEST_F(CacheFolderTest, ReturnsOnlyWhatItsOwnerStored) {
  const std::string bytes("two\nlines\0and more", 18);
  ASSERT_TRUE(CacheFolder(folder_, owner_).write(key_, bytes));
  EXPECT_EQ(CacheFolder(folder_, owner_).read(key_), bytes);
  EXPECT_EQ(CacheFolder(folder_, owner_).read({3, 5}), std::nullopt);

  // Not even under the name that another owner would use.
  const fs::path ours = files().front();
  const CacheFolder foreign(folder_, {9, 9});
  foreign.write(key_, "theirs");
  for (const fs::path& path : files()) {
    if (path != ours) fs::copy_file(ours, path, fs::copy_options::overwrite_existing);
  }
  EXPECT_EQ(foreign.read(key_), std::nullopt);
}

TEST_F(CacheFolderTest, AnyDamageMakesAnEntryMissing) {
  const CacheFolder cache(folder_, owner_);
  cache.write(key_, "pipeline");
  const fs::path path = files().front();
  const std::uintmax_t size = fs::file_size(path);
  for (std::uintmax_t position = 0; position < size; ++position) {
    cache.write(key_, "pipeline");
    std::fstream(path).seekp(static_cast<std::streamoff>(position)).put('#');
    EXPECT_EQ(cache.read(key_), std::nullopt) << position;
    cache.write(key_, "pipeline");
    fs::resize_file(path, position);
    EXPECT_EQ(cache.read(key_), std::nullopt) << position;
  }
}

TEST_F(CacheFolderTest, StaysWithinItsCapacityAndSparesOtherFiles) {
  {
    const CacheFolder cache(folder_, owner_, 3500);
    for (std::uint64_t entry = 0; entry < 10; ++entry) cache.write({entry, 0}, std::string(1000, 'x'));
    std::ofstream(folder_ / "notes.txt") << std::string(9000, 'x');
    EXPECT_FALSE(CacheFolder(folder_ / "notes.txt" / "below", owner_).write(key_, "lost"));
  }
  EXPECT_EQ(files().size(), 4);
  EXPECT_TRUE(fs::exists(folder_ / "notes.txt"));
}

}  // namespace
}  // namespace runner
