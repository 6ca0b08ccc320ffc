# Each .comp file is a kernel. compile.py makes its builds, and kernels.cpp embeds them.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.comp)
set(includes "")
set(tables "")
foreach(source ${kernels})
  cmake_path(GET source STEM name)
  set(table ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc)
  add_custom_command(
    OUTPUT ${table}
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/compile.py ${GLSLANG} ${source} ${CMAKE_CURRENT_BINARY_DIR}
    DEPENDS ${source} compile.py
    DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/${name}.d
    COMMENT "Compiling kernel ${name}")
  list(APPEND tables ${table})
  string(APPEND includes "#include \"${name}.inc\"\n")
endforeach()

file(CONFIGURE OUTPUT all_kernels.inc CONTENT "${includes}")
add_library(runner_shaders OBJECT kernels.cpp ${tables})
target_include_directories(runner_shaders PUBLIC ${PROJECT_SOURCE_DIR} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
