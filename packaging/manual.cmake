# Writes runner.1 in the working directory. Its options are the program's own --help, so the two can't disagree.
function(read_help variable)
  execute_process(COMMAND ${EMULATOR} ${RUNNER} ${ARGN} --help OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "${RUNNER}" "runner" text "${text}")
  string(REPLACE "\\" "\\e" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
  set(${variable} ".nf\n${text}\n.fi" PARENT_SCOPE)
endfunction()

read_help(OVERVIEW)
foreach(command run info check bench devices doctor)
  read_help(help ${command})
  string(APPEND COMMANDS ".SS runner ${command}\n${help}\n")
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/runner.1.in runner.1 @ONLY)
