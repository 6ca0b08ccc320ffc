# RUNNER_SANITIZE builds everything under ASan and UBSan. RUNNER_FUZZ adds libFuzzer's coverage, and needs Clang.
option(RUNNER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(RUNNER_FUZZ "Build the fuzzers, with the sanitizers" OFF)

# One file that needs only the C library and a Vulkan driver.
set(RUNNER_LINK_OPTIONS -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)

if(RUNNER_SANITIZE OR RUNNER_FUZZ)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -fno-omit-frame-pointer $<$<BOOL:${RUNNER_FUZZ}>:-fsanitize=fuzzer-no-link>)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
  # The sanitizers load a shared libstdc++. It must be the toolchain's, as its lavapipe and layer need that one.
  set(RUNNER_LINK_OPTIONS "")
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE CMAKE_BUILD_RPATH)
endif()
