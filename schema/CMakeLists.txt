add_library(runner_schema INTERFACE)
