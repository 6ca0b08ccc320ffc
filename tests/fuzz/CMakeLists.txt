# One libFuzzer program per parser. They take only the parts of the app that they need, which keeps Vulkan out.
set(app files/file files/npy files/npz files/tensor_file input/framing input/preprocessing input/sidecar json log text)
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

# Mutators are left uninstrumented, or their coverage would count as the parsers'.
add_library(model_mutation OBJECT model_mutation.cpp model_tree.cpp)
add_library(sidecar_mutation OBJECT sidecar_mutation.cpp)
foreach(name model sidecar)
  target_link_libraries(${name}_mutation PRIVATE fuzzed_app)
  target_compile_options(${name}_mutation PRIVATE -fno-sanitize=fuzzer-no-link)
  target_link_libraries(fuzz_${name} PRIVATE ${name}_mutation)
endforeach()
