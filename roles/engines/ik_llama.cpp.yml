# Source: common/common.cpp of the repository.
description: ik_llama.cpp, with its own quants and its own command line
git: https://github.com/ikawrakow/ik_llama.cpp.git
ref: main
hip_option: GGML_HIPBLAS
cmake_for_cards:  # a Spark's CPU; see its pull request 922
  121: {CMAKE_C_FLAGS: -march=armv8.2-a+dotprod+fp16, CMAKE_CXX_FLAGS: -march=armv8.2-a+dotprod+fp16}
features:
  draft-mtp: []
  draft-dflash: []
  draft-eagle3: []
  draft-dspark: []
  dflash-schema: []
  dflash-draft-schema: []
  ngram-mod: []
  suffix: []
  spec-dflash-cross-ctx: []
  run-time-repack: []
  attention-max-batch: []
  mla-use: []
  q6_0: []
  q8_KV: []
refuses:
  - --load-mode
  - --direct-io
  - --mmap
  - --kv-unified
  - --no-kv-unified
  - --cache-reuse
  - --no-host
  - --sleep-idle-seconds
  - --n-gpu-layers all
  - --gpu-layers-draft all
  - --fit on
  - --fit off
  - --context-shift$
  - --spec-draft-*
  - --spec-ngram-*
  - --spec-dflash-*
  - --draft-*
  - draft-mtp
  - draft-dflash
  - draft-eagle3
  - draft-dspark
  - draft-simple
cache_bytes: {q6_0: 104}
