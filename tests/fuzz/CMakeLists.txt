# One libFuzzer program per parser. They take only the parts of the app that they need, which keeps Vulkan out.
set(app files/file files/npy files/npz files/tensor_file input/preprocessing input/sidecar json text)
list(TRANSFORM app REPLACE ".+" ${PROJECT_SOURCE_DIR}/app/\\0.cpp)
add_library(fuzzed_app STATIC ${app})
target_link_libraries(fuzzed_app PUBLIC runner_model runner_schema app_packages)

add_custom_target(fuzzers)
foreach(name model weights arrays sidecar)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzzed_app)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
