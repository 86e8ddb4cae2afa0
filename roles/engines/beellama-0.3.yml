# Sources: common/arg.cpp and ggml/src/ggml-common.h of the repository, and its issues 91 and 92.
description: BeeLlama 0.3, the last line with its own DFlash and the TCQ caches
git: https://github.com/Anbeeld/beellama.cpp.git
ref: v0.3.1
features:
  draft-mtp: []
  draft-dflash: []
  dflash-draft-schema: []
  ngram-mod: []
  suffix: []
  copyspec: []
  recycle: []
  spec-dflash-cross-ctx: []
  spec-branch-budget: []
  spec-dm-adaptive: []
  q6_0: []
  turbo2: [cuda]
  turbo3: [cuda, rocm]
  turbo4: [cuda, rocm]
  turbo2_tcq: [cuda]
  turbo3_tcq: [cuda]
refuses: [--load-mode, draft-dflash]
cache_bytes: {q6_0: 104, turbo2: 34, turbo3: 50, turbo4: 66, turbo2_tcq: 36, turbo3_tcq: 52}
images:
  - {image: "ghcr.io/anbeeld/beellama.cpp:server-cuda-v0.3.1", backend: cuda, cuda: "12.4", capabilities: [50, 61, 70, 75, 80, 86, 89, 90]}
  - {image: "ghcr.io/anbeeld/beellama.cpp:server-cuda13-v0.3.1", backend: cuda, cuda: "13.1", capabilities: [75, 80, 86, 89, 90, 120, 121]}
