# Its source ran on `njannasch`, which is no longer kept up.
description: Qwen3.6-35B-A3B at Q8_K_XL with MTP and a turbo4 cache, on a DGX Spark
engine: [atomic, njannasch]
model: unsloth/Qwen3.6-35B-A3B-MTP-GGUF:UD-Q8_K_XL
args:
  ctx-size: 262144
  n-gpu-layers: 999
  flash-attn: on
  cache-type-k: turbo4
  cache-type-v: turbo4
  spec-type: draft-mtp
  spec-draft-n-max: 3
  no-mmap: true
  threads: 8
  batch-size: 4096
  ubatch-size: 512
  jinja: true
  temp: 0.6
  top-p: 0.95
  top-k: 20
  min-p: 0.00
