# One libFuzzer program per parser.
add_library(fuzzed_library INTERFACE)
target_link_libraries(fuzzed_library INTERFACE runner_library fmt_headers json_headers protozero_headers runner_schema)

add_custom_target(fuzzers)
foreach(name model onnx weights arrays sidecar)
  string(REPLACE onnx model source ${name}) # The formats differ only in their seeds and their mutator.
  add_executable(fuzz_${name} ${source}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzzed_library)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()

# Mutators are left uninstrumented, or their coverage would count as the parsers'.
add_library(model_mutation OBJECT model_mutation.cpp model_tree.cpp)
add_library(onnx_mutation OBJECT onnx_mutation.cpp)
add_library(sidecar_mutation OBJECT sidecar_mutation.cpp)
foreach(name model onnx sidecar)
  target_link_libraries(${name}_mutation PRIVATE fuzzed_library)
  target_compile_options(${name}_mutation PRIVATE -fno-sanitize=fuzzer-no-link)
  target_link_libraries(fuzz_${name} PRIVATE ${name}_mutation)
endforeach()
