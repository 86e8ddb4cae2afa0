# Changed from its source:
# - `cache-ram: 65536` and `ctx-checkpoints: 128` are left for llamarig to choose. Together they may take
#   over 200 GiB of the Spark's one pool, and a server with them was reported to stop after 20 minutes.
# - The source's own chat template is not published with it, so the model's is used.
# - GGML_CURL is not an option, and the architecture follows from the card. Its f16 caches need no further kernels.
# - Of `direct-io` and `mlock` it keeps the first, since no load mode has both.
description: Qwen3.6-27B at Q4_K_M with MTP for eight users, on a DGX Spark
engine:
  base: llama.cpp
  cmake: {GGML_CUDA_FORCE_MMQ: ON, GGML_CPU_KLEIDIAI: ON}  # CMake downloads KleidiAI, which is for Arm only
model: unsloth/Qwen3.6-27B-MTP-GGUF:Q4_K_M
env:
  CUDA_SCALE_LAUNCH_QUEUES: 4x
  GGML_CUDA_GRAPH_OPT: 1
  GGML_CUDA_CUBLAS_COMPUTE_TYPE: f16
args:
  ctx-size: 262144
  parallel: 8
  kv-unified: true
  threads: 10
  threads-batch: 10
  threads-http: 8
  prio: 3
  poll: 100
  load-mode: dio
  metrics: true
  batch-size: 32768
  ubatch-size: 4096
  cache-type-k: f16
  cache-type-v: f16
  cache-reuse: 1024
  flash-attn: on
  spec-type: draft-mtp
  spec-draft-n-max: 5
  spec-draft-p-min: 0.75
  chat-template-kwargs: {preserve_thinking: true}
  temp: 0.6
  top-p: 0.95
  top-k: 20
  min-p: 0.05
  repeat-penalty: 1.05
  presence-penalty: 0.00
