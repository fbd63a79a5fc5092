# A stand-in for LLVM's source: the same targets and folders, and none of its code.
cmake_minimum_required(VERSION 3.20)
project(LLVM C)
set(LLVM_TARGETS_TO_BUILD all CACHE STRING "The back ends")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)

add_executable(llvm-config tool.c)
add_executable(llvm-as EXCLUDE_FROM_ALL tool.c)
foreach(library LLVMCore lldCommon lldELF)
  add_library(${library} STATIC core.c)
endforeach()
add_custom_target(llvm-libraries DEPENDS LLVMCore)
