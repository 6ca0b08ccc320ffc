#include <gtest/gtest.h>

#include "app/scratch_folder.h"

int main(int count, char** arguments) {
  runner::provide_driver_scratch_folder();
  testing::InitGoogleTest(&count, arguments);
  return RUN_ALL_TESTS();
}
