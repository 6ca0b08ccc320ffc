# Under pip nobody has run the usual set-up, which may have to install the compiler. So this comes before `project`.
option(RUNNER_SET_UP "Install the compiler and the libraries that are missing" ON)
if(RUNNER_SET_UP)
  execute_process(COMMAND bash -c "source scripts/setup.sh && need_toolchain && printf %s \"$toolchain\""
                  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} OUTPUT_VARIABLE toolchain COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND CMAKE_PREFIX_PATH ${toolchain})
endif()
