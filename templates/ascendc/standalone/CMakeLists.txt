# A custom operator package, built with the toolkit's own CMake functions. build.py lays out the sources beside it.
cmake_minimum_required(VERSION 3.16)
project(opp)
find_package(ASC REQUIRED)
set(CMAKE_CXX_STANDARD 17)

npu_op_package(${vendor_name} TYPE RUN CONFIG INSTALL_PATH ${CMAKE_BINARY_DIR})

file(GLOB definitions operators/*/op_host/*_def.cpp)
file(GLOB inference operators/*/op_host/*_infershape.cpp)
file(GLOB tiling operators/*/op_host/*_tiling.cpp operators/*/op_host/*_tiling_arch35.cpp)
include_directories(BEFORE include ${ASCEND_CANN_PACKAGE_PATH}/pkg_inc)

npu_op_code_gen(SRC ${definitions} PACKAGE ${vendor_name} OUT_DIR ${ASCEND_AUTOGEN_PATH})
file(GLOB interfaces ${ASCEND_AUTOGEN_PATH}/aclnn_*.cpp)
file(GLOB prototypes ${ASCEND_AUTOGEN_PATH}/op_proto.cc)
npu_op_library(cust_opapi ACLNN ${interfaces})
npu_op_library(cust_op_proto GRAPH ${inference} ${prototypes})
npu_op_library(cust_optiling TILING ${tiling})

# Each item of KERNELS is an operator's type, its folder and its source, with colons between.
foreach(kernel IN LISTS KERNELS)
    string(REPLACE ":" ";" parts ${kernel})
    list(GET parts 0 type)
    list(GET parts 1 folder)
    list(GET parts 2 source)
    npu_op_kernel_sources(ascendc_kernels OP_TYPE ${type} KERNEL_DIR ${folder}/op_kernel KERNEL_FILE ${source})
endforeach()
npu_op_kernel_library(ascendc_kernels SRC_BASE ${CMAKE_CURRENT_SOURCE_DIR}/operators TILING_LIBRARY cust_optiling)

npu_op_package_add(${vendor_name} LIBRARY cust_optiling cust_opapi cust_op_proto ascendc_kernels)
