# Builds everything under ASan and UBSan. Name this file in CMAKE_PROJECT_INCLUDE, as scripts/test --sanitize does.
set(RUNNER_SANITIZE ON CACHE BOOL "Tells the tests that this is not the binary that users get")
option(RUNNER_FUZZ "Add libFuzzer's coverage, and build the fuzzers. Needs Clang" OFF)

set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -g1 -fno-omit-frame-pointer)
# Tests spend less time running than this build takes to optimise. With fuzzers it is the other way round.
add_compile_options("$<IF:$<BOOL:${RUNNER_FUZZ}>,-O1;-fsanitize=fuzzer-no-link,-Og>")
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})

# The sanitizers need a shared libstdc++, in place of the static one. It must be the toolchain's, because its lavapipe
# and its validation layer need that one too.
cmake_language(DEFER CALL set_property TARGET runner runner_tests PROPERTY LINK_OPTIONS ${sanitizers})
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE CMAKE_BUILD_RPATH)
