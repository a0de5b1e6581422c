# csrc/cuda for the CPU: one module for each architecture and sanitizer, as `sm80-thread/_cuda.so`.
cmake_minimum_required(VERSION 3.24)
project(emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/../../../csrc/cuda)
file(GLOB kernels CONFIGURE_DEPENDS ${csrc}/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)

add_library(bindings OBJECT ${csrc}/bindings.cpp ${csrc}/loss_bindings.cpp)
target_link_libraries(bindings PRIVATE pybind11::module)
target_compile_definitions(bindings PRIVATE BTR_CUDA_VERSION="emulation" BTR_ARCHITECTURES="the CPU")

set(flags_none "")
set(flags_thread -fsanitize=thread)
set(flags_address -fsanitize=address,alignment,signed-integer-overflow -fno-sanitize-recover=all)

foreach(arch 70 80)
    foreach(sanitizer none thread address)
        set(name sm${arch}-${sanitizer})
        string(TOUPPER ${sanitizer} upper)
        add_library(${name}-kernels OBJECT ${kernels})
        target_include_directories(${name}-kernels PUBLIC include)
        target_compile_definitions(${name}-kernels PUBLIC __CUDA_ARCH__=${arch}0 EMULATOR_${upper})
        target_compile_options(
            ${name}-kernels PRIVATE -O1 -g1 -fno-strict-aliasing -Wall -Wno-unknown-pragmas ${flags_${sanitizer}})

        add_library(${name} MODULE scheduler.cpp)
        target_compile_options(${name} PRIVATE -O2 -Wall)
        target_link_libraries(${name} PRIVATE bindings ${name}-kernels)
        target_link_options(${name} PRIVATE ${flags_${sanitizer}})
        set_target_properties(${name} PROPERTIES PREFIX "" OUTPUT_NAME _cuda LIBRARY_OUTPUT_DIRECTORY ${name})
    endforeach()
endforeach()
