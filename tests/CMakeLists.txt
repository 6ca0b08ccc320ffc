find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(runner_tests ${sources} ${PROJECT_SOURCE_DIR}/app/scratch_folder.cpp)
target_link_libraries(runner_tests PRIVATE runner_library fmt_headers runner_schema GTest::gtest)
compile_by_folder(runner_tests)
target_link_options(runner_tests PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)
# See unit/kernels/checked_kernels.cpp. SPIRV-Tools comes with glslang.
find_path(SPIRV_TOOLS_HEADERS spirv-tools/libspirv.h REQUIRED)
find_library(SPIRV_TOOLS SPIRV-Tools-shared REQUIRED)
target_include_directories(runner_tests SYSTEM PRIVATE ${SPIRV_TOOLS_HEADERS})
target_link_libraries(runner_tests PRIVATE ${SPIRV_TOOLS} -Wl,--wrap=_ZN6runner16embedded_kernelsEv)
add_test(NAME unit COMMAND runner_tests)

add_executable(runner_reference ${CMAKE_CURRENT_SOURCE_DIR}/conformance/reference.cpp)
target_link_libraries(runner_reference PRIVATE runner_library fmt_headers)
compile_by_folder(runner_reference)

add_executable(runner_step_waves ${CMAKE_CURRENT_SOURCE_DIR}/cli/operators/step_waves.cpp)
target_link_libraries(runner_step_waves PRIVATE runner_library fmt_headers)

function(benchmark_tool target source)
  add_executable(${target} EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/scripts/bench/${source})
  target_link_libraries(${target} PRIVATE runner_library fmt_headers)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)
endfunction()
benchmark_tool(runner_sizes sizes.cpp)
benchmark_tool(runner_fit fit_costs.cpp)

if(RUNNER_FUZZ)
  add_subdirectory(fuzz)
else()
  # Never built. It gives clang-tidy the compile commands of what other builds compile.
  file(GLOB others CONFIGURE_DEPENDS fuzz/*.cpp ../examples/*/*.cpp ../python/*.cpp)
  add_library(only_linted OBJECT EXCLUDE_FROM_ALL ${others})
  target_link_libraries(only_linted PRIVATE runner_library fmt_headers json_headers protozero_headers runner_schema)
  target_compile_definitions(only_linted PRIVATE RUNNER_VERSION="${PROJECT_VERSION}")
endif()
