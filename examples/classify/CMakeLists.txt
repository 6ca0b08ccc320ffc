# cmake -S examples/classify -B /tmp/classify -DCMAKE_PREFIX_PATH=WHERE_RUNNER_IS_INSTALLED && cmake --build /tmp/classify
cmake_minimum_required(VERSION 3.25)
project(classify LANGUAGES CXX)

find_package(runner REQUIRED)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE runner::library)
