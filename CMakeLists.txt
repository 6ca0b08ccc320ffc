cmake_minimum_required(VERSION 3.25)
if(SKBUILD)
  include(cmake/pip.cmake)
endif()
project(runner VERSION 0.1.0 DESCRIPTION "Runs MNN and ONNX models on any Vulkan GPU" LANGUAGES CXX)

option(RUNNER_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(RUNNER_UNITY "Compile each folder as one unit, which makes a first build far quicker" ON)
option(RUNNER_BUILD_TESTS "Build the unit tests" ${PROJECT_IS_TOP_LEVEL})
option(RUNNER_BUILD_PYTHON "Build the Python package. Its Python_EXECUTABLE needs nanobind" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# The Python module links the same objects. Hidden symbols keep such code as fast as a program's.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${RUNNER_WARNINGS_AS_ERRORS})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

add_subdirectory(shaders)
add_subdirectory(schema)

# Each layer may include only those above it. scripts/check_includes.py enforces that.
runner_layer(core fmt_headers xxhash_headers)
runner_layer(ops fmt_headers)
runner_layer(formats fmt_headers protozero_headers runner_schema)
runner_layer(runtime fmt_headers vulkan_headers)
runner_layer(tasks fmt_headers json_headers codecs)
runner_layer(app fmt_headers json_headers cli_headers)

add_library(runner_library STATIC)
set_target_properties(runner_library PROPERTIES OUTPUT_NAME runner)
target_include_directories(runner_library PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_features(runner_library INTERFACE cxx_std_20)
target_link_libraries(runner_library PRIVATE runner_core runner_ops runner_formats runner_runtime runner_tasks
                                             runner_shaders Threads::Threads ${CMAKE_DL_LIBS})

target_compile_definitions(runner_app PRIVATE RUNNER_VERSION="${PROJECT_VERSION}")
add_executable(runner app/main.cpp packaging/older_glibc.cpp)
target_link_libraries(runner PRIVATE runner_app runner_library)
# One file that needs only the C library and a Vulkan driver.
target_link_options(runner PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL
                    -Wl,--wrap=arc4random,--wrap=hypot,--wrap=hypotf,--wrap=_dl_find_object)

# The names that the installed package has, for a project that adds this one as a subdirectory.
add_library(runner::library ALIAS runner_library)
add_executable(runner::runner ALIAS runner)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()

if(RUNNER_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(RUNNER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
