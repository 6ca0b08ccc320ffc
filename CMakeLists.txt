cmake_minimum_required(VERSION 3.25)
project(runner VERSION 0.1.0 DESCRIPTION "Runs MNN models on any Vulkan GPU" LANGUAGES CXX)

option(RUNNER_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(RUNNER_BUILD_TESTS "Build the unit tests" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${RUNNER_WARNINGS_AS_ERRORS})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)

# A layer is a folder. It sees only the layers and packages that it names.
function(runner_layer name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} ${ARGN})
endfunction()

add_subdirectory(shaders)
add_subdirectory(schema)
runner_layer(runner_base runtime/base PUBLIC fmt_headers Threads::Threads PRIVATE xxhash_headers)
runner_layer(runner_graph runtime/graph PUBLIC runner_base)
runner_layer(runner_plan runtime/plan PUBLIC runner_graph)
runner_layer(runner_ops ops PUBLIC runner_graph runner_plan)
runner_layer(runner_model runtime/model PUBLIC runner_ops PRIVATE runner_schema)
runner_layer(runner_vulkan runtime/vulkan PUBLIC runner_plan PRIVATE runner_shaders vulkan_headers ${CMAKE_DL_LIBS})
runner_layer(runner_engine runtime/engine PUBLIC runner_ops runner_model runner_vulkan)
runner_layer(runner_app app PUBLIC runner_engine app_packages)
set_source_files_properties(app/options.cpp PROPERTIES COMPILE_DEFINITIONS RUNNER_VERSION="${PROJECT_VERSION}")

add_executable(runner app/main.cpp)
target_link_libraries(runner PRIVATE runner_app)
# One file that needs only the C library and a Vulkan driver.
target_link_options(runner PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)
include(cmake/install.cmake)

if(RUNNER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
