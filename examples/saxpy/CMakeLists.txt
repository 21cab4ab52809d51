cmake_minimum_required(VERSION 3.24)
project(saxpy LANGUAGES CXX)

# vbuild sets CUDAARCHS for a CUDA target, and CMake takes its GPU architectures from there.
if(DEFINED ENV{CUDAARCHS})
  enable_language(CUDA)
  set(GPU_SOURCE csrc/gpu.cu)
else()
  set(GPU_SOURCE csrc/no_gpu.cpp)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_core MODULE WITH_SOABI csrc/module.cpp ${GPU_SOURCE})
target_compile_features(_core PRIVATE cxx_std_17)
install(TARGETS _core DESTINATION saxpy)
