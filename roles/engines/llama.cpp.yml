# Images: .github/workflows/docker.yml and .devops/cuda.Dockerfile of the repository.
description: Mainline llama.cpp
git: https://github.com/ggml-org/llama.cpp.git
ref: master
features: {draft-mtp: [], draft-dflash: [], draft-eagle3: [], draft-dspark: [], dflash-schema: [], ngram-mod: []}
refuses: [--no-mmap, --mmap, --mlock, --direct-io]
limits_outputs: true
chooses_cache_pairs: true
cache_pairs: [f8_e4m3/f8_e4m3]
images:
  - image: ghcr.io/ggml-org/llama.cpp:server-cuda13
    backend: cuda
    cpus: [x86_64, aarch64]
    cuda: "13.5"
    capabilities: [75, 80, 86, 89, 90, 120, 121]
    all_cache_pairs: false
  - image: ghcr.io/ggml-org/llama.cpp:server-cuda
    backend: cuda
    cpus: [x86_64, aarch64]
    cuda: "12.8"
    capabilities: [50, 61, 70, 75, 80, 86, 89, 90, 120]
    all_cache_pairs: false
  - {image: "ghcr.io/ggml-org/llama.cpp:server-rocm", backend: rocm}
  - {image: "ghcr.io/ggml-org/llama.cpp:server-vulkan", backend: vulkan}
  - {image: "ghcr.io/ggml-org/llama.cpp:server", cpus: [x86_64, aarch64]}
