# Sources: common/arg.cpp, ggml/include/ggml.h and ggml/src/ggml-cuda/CMakeLists.txt of the branch as of May 2026.
# It has gained MTP since.
description: TheTom's TurboQuant fork
git: https://github.com/TheTom/llama-cpp-turboquant.git
ref: feature/turboquant-kv-cache
features:
  draft-mtp: []
  ngram-mod: []
  turbo2: [cuda, rocm, cpu]
  turbo3: [cuda, rocm, vulkan, cpu]
  turbo4: [cuda, rocm, cpu]
refuses: [--load-mode, --checkpoint-min-step]
cache_bytes: {turbo2: 34, turbo3: 50, turbo4: 68}
cache_pairs:
  [turbo2/turbo2, turbo2/turbo3, turbo2/turbo4, turbo3/turbo2, turbo3/turbo3, turbo3/turbo4, turbo4/turbo2,
   turbo4/turbo3, turbo4/turbo4, turbo2/q8_0, q8_0/turbo2, f16/turbo2, turbo3/q8_0, q8_0/turbo3, f16/turbo3,
   turbo4/q8_0, q8_0/turbo4, f16/turbo4]
tensor_types: {45: TQ3_1S, 46: TQ4_1S}
