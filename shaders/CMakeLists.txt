# Each kernel is compiled twice: "narrow" may store 8- and 16-bit values, "plain" needs no optional feature.
# Kernels named *_matrix use cooperative matrices, and so have no plain twin of the same name.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.comp)
set(arrays "")
set(rows "")
set(outputs "")
foreach(source ${kernels})
  cmake_path(GET source STEM name)
  foreach(narrow 0 1)
    if(name MATCHES "_matrix$" AND NOT narrow)
      continue()
    endif()
    set(words ${CMAKE_CURRENT_BINARY_DIR}/${name}_${narrow}.inc)
    add_custom_command(
      OUTPUT ${words}
      COMMAND ${GLSLANG} --quiet --target-env vulkan1.2 -x -DNARROW=${narrow} -I${PROJECT_SOURCE_DIR}
              -I${CMAKE_CURRENT_SOURCE_DIR} --depfile ${words}.d -o ${words} ${source}
      DEPENDS ${source}
      DEPFILE ${words}.d
      COMMENT "Compiling kernel ${name}")
    list(APPEND outputs ${words})
    string(APPEND arrays "const std::uint32_t ${name}_${narrow}[] = {\n#include \"${name}_${narrow}.inc\"\n};\n")
    string(APPEND rows "    {\"${name}\", ${narrow} != 0, ${name}_${narrow}},\n")
  endforeach()
endforeach()

configure_file(kernels.cpp.in kernels.cpp @ONLY)
add_library(runner_shaders OBJECT ${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp ${outputs})
target_include_directories(runner_shaders PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(runner_shaders PRIVATE -O0)
