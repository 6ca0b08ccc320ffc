# The package `runner`. It is whole in the build folder's python/, and is what the component "python" installs.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(runner_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
set(package ${CMAKE_CURRENT_BINARY_DIR}/runner)
set_target_properties(runner_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
get_target_property(nanobind_library runner_python LINK_LIBRARIES)
set_target_properties(runner_python ${nanobind_library} PROPERTIES UNITY_BUILD ${RUNNER_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(${nanobind_library} PRIVATE -w)
target_compile_definitions(runner_python PRIVATE RUNNER_VERSION="${PROJECT_VERSION}")
target_link_libraries(runner_python PRIVATE runner_library fmt_headers json_headers)
# It needs only the C library, and shares no symbol with the process. module.cpp says why stderr is wrapped.
target_link_options(runner_python PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL,--wrap=stderr,-z,text)

file(GLOB modules CONFIGURE_DEPENDS runner/*.py runner/*.pyi runner/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(module ${modules})
  configure_file(${module} ${package}/ COPYONLY)
endforeach()

install(FILES ${modules} DESTINATION runner COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS runner_python DESTINATION runner COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS runner DESTINATION $<IF:$<BOOL:${SKBUILD}>,${SKBUILD_SCRIPTS_DIR},bin> COMPONENT python EXCLUDE_FROM_ALL)
