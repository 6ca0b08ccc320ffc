# Most of a file's compile time goes into headers, and into templates that its neighbours instantiate too. So the
# standard headers are precompiled, and the files of a folder are compiled as one unit. Names in anonymous namespaces
# must therefore differ within a folder.
file(CONFIGURE OUTPUT standard_headers.cpp CONTENT "")
add_library(standard_headers OBJECT ${PROJECT_BINARY_DIR}/standard_headers.cpp)
target_precompile_headers(
  standard_headers PRIVATE <algorithm> <array> <cmath> <filesystem> <functional> <future> <map> <memory> <mutex>
  <numeric> <optional> <random> <set> <span> <string> <thread> <unordered_map> <variant> <vector>)

function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RUNNER_UNITY} UNITY_BUILD_MODE GROUP POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC) # As the precompiled header has it, also in a program.
  target_precompile_headers(${target} REUSE_FROM standard_headers)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    # A macro would reach the unit's later files. Such a file holds a library's implementation, and stands alone.
    file(STRINGS ${source} library_macros REGEX "^#define .*(_IMPLEMENTATION|_HEADER_ONLY|_INLINE_ALL)")
    if(NOT library_macros)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# A layer is a top-level folder. The further arguments are the packages that it uses.
function(runner_layer folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(runner_${folder} OBJECT ${sources})
  target_include_directories(runner_${folder} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(runner_${folder} PUBLIC ${ARGN})
  compile_by_folder(runner_${folder})
endfunction()
