# Sources: README.md, common/speculative.cpp, src/llama-kv-cache.cpp and ggml/src/ggml-common.h of the repository.
description: Atomic's TurboQuant fork
git: https://github.com/AtomicBot-ai/atomic-llama-cpp-turboquant.git
ref: master
features:
  draft-mtp: []
  draft-dflash: []
  draft-eagle3: []
  dflash-schema: []
  ngram-mod: []
  turbo2: [cuda, cpu]
  turbo3: [cuda, rocm, vulkan, cpu]
  turbo4: [cuda, cpu]
refuses: [--load-mode]
cache_bytes: {turbo2: 34, turbo3: 50, turbo4: 68}
raises_turbo_k: true
