cmake_minimum_required(VERSION 3.24)
project(miniserve_kernels LANGUAGES C)

# vbuild sets CUDAARCHS for a CUDA target, and CMake takes its GPU architectures from there.
if(DEFINED ENV{CUDAARCHS})
  enable_language(CUDA)
  set(GPU_SOURCE scale.cu)
  add_compile_definitions(WITH_CUDA)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(miniserve_kernels MODULE WITH_SOABI module.c ${GPU_SOURCE})
install(TARGETS miniserve_kernels DESTINATION .)
