cmake_minimum_required(VERSION 3.18)
project(fork C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_executable(llama-server server.c)
if(GGML_CUDA)
    enable_language(CUDA)
    find_package(CUDAToolkit REQUIRED)
    target_sources(llama-server PRIVATE kernel.cu)
endif()
if(GGML_CUDA_FA_ALL_QUANTS)  # like a tree from before GGML_CUDA_FA_QUANTS
    file(WRITE ${CMAKE_BINARY_DIR}/bin/all-kernels "")
endif()
if(WAIT_FOR)  # lets a test hold a build
    add_custom_command(TARGET llama-server PRE_LINK VERBATIM
        COMMAND timeout 120 sh -c "until test -e '${WAIT_FOR}'; do sleep 0.1; done")
endif()
if(LLAMA_BUILD_UI)  # a real tree embeds it
    file(GLOB page tools/ui/dist/index.html ui/apps/*/dist/index.html)
    configure_file(${page} bin/index.html COPYONLY)
endif()
