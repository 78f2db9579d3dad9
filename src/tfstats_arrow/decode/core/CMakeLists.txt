cmake_minimum_required(VERSION 3.18)
project(tfstats_core LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE module.cpp)
install(TARGETS _core LIBRARY DESTINATION tfstats_arrow/decode)

nanobind_add_module(_text NOMINSIZE text_module.cpp)
install(TARGETS _text LIBRARY DESTINATION tfstats_arrow/decode)
