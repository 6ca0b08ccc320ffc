# One header, schema/mnn_generated.h, with the readers, the verifier and the type tables of all the schema files.
file(GLOB schemas CONFIGURE_DEPENDS *.fbs)
set(header ${CMAKE_CURRENT_BINARY_DIR}/include/schema/mnn_generated.h)
add_custom_command(
  OUTPUT ${header}
  COMMAND ${FLATC} --cpp --scoped-enums --gen-all --no-emit-min-max-enum-values --reflect-types
          -o ${CMAKE_CURRENT_BINARY_DIR}/include/schema ${CMAKE_CURRENT_SOURCE_DIR}/mnn.fbs
  DEPENDS ${schemas}
  VERBATIM)

add_library(runner_schema INTERFACE ${header})
target_include_directories(runner_schema SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/include)
target_link_libraries(runner_schema INTERFACE flatbuffers_headers)
