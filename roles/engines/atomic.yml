# Sources: README.md, common/speculative.cpp, src/llama-kv-cache.cpp, ggml/src/ggml-common.h and
# ggml/src/ggml-cuda/CMakeLists.txt of the repository.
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
limits_outputs: true
cache_pairs:
  [turbo2/turbo2, turbo2/turbo3, turbo2/turbo4, turbo3/turbo2, turbo3/turbo3, turbo3/turbo4, turbo4/turbo2,
   turbo4/turbo3, turbo4/turbo4, turbo2/q8_0, q8_0/turbo2, f16/turbo2, turbo3/q8_0, q8_0/turbo3, f16/turbo3,
   turbo4/q8_0, q8_0/turbo4, f16/turbo4, turbo2/f16, turbo3/f16, turbo4/f16]
tensor_types: {45: TQ3_1S, 46: TQ4_1S}
