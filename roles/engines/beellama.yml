# Sources: CHANGELOG.md, docs/beellama-args.md, ggml/CMakeLists.txt and .github/workflows/release.yml of the repository.
# It takes turbo cache types too, but only by turning them into KVarN ones, so they are not listed.
description: BeeLlama, current (0.4 and later)
git: https://github.com/Anbeeld/beellama.cpp.git
ref: main
features:
  draft-mtp: []
  draft-dflash: []
  draft-eagle3: []
  draft-dspark: []
  dflash-schema: []
  ngram-mod: []
  spec-dm-adaptive: []
  q6_0: []
  q6_1: []
  q3_0: []
  q3_1: []
  q2_0: []
  q2_1: []
  kvarn2: []
  kvarn3: []
  kvarn4: []
  kvarn5: []
  kvarn6: []
  kvarn8: []
optional_kernels: {GGML_CUDA_KVARN: kvarn|turbo}
drafts_whole_block: true
limits_outputs: true
cache_bytes: {q6_0: 104}
cache_pairs:
  [q8_0/q8_0, q8_0/q6_1, q8_0/q6_0, q8_0/q5_1, q8_0/q5_0, q6_1/q6_1, q6_1/q6_0, q6_0/q6_0, q6_1/q5_1, q6_1/q5_0,
   q6_0/q5_1, q6_0/q5_0, q6_1/q4_1, q6_1/q4_0, q6_0/q4_1, q6_0/q4_0, q5_1/q5_1, q5_1/q5_0, q5_0/q5_0, q5_1/q4_1,
   q5_1/q4_0, q5_0/q4_1, q5_0/q4_0, q5_1/q3_1, q5_1/q3_0, q5_0/q3_1, q5_0/q3_0, q4_1/q4_1, q4_1/q4_0, q4_0/q4_0,
   q4_1/q3_1, q4_1/q3_0, q4_0/q3_1, q4_0/q3_0, q4_1/q2_1, q4_1/q2_0, q4_0/q2_1, q4_0/q2_0, q3_1/q3_1, q3_1/q3_0,
   q3_0/q3_0, q3_1/q2_1, q3_1/q2_0, q3_0/q2_1, q3_0/q2_0, q2_1/q2_1, q2_1/q2_0, q2_0/q2_0]
images:
  - {image: "ghcr.io/anbeeld/beellama.cpp:server-cuda", backend: cuda, cuda: "12.8", capabilities: [50, 61, 70, 75, 80, 86, 89, 90, 120]}
  - {image: "ghcr.io/anbeeld/beellama.cpp:server-cuda13", backend: cuda, cuda: "13.5", capabilities: [75, 80, 86, 89, 90, 120, 121]}
  - {image: "ghcr.io/anbeeld/beellama.cpp:server-rocm", backend: rocm}
  - {image: "ghcr.io/anbeeld/beellama.cpp:server-vulkan", backend: vulkan}
  - {image: "ghcr.io/anbeeld/beellama.cpp:server", cpus: [x86_64, aarch64]}
