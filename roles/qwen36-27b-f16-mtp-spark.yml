# Its source names a file of its own and no repository, so this path must exist on the host. It ran on pull
# request 22673, which has since been merged.
description: Qwen3.6-27B at F16 with MTP for one user, on a DGX Spark
engine: llama.cpp
model: /Models/Qwen3.6-27B-F16-mtp.gguf
args:
  ctx-size: 262144
  parallel: 1
  n-gpu-layers: 99
  cache-type-k: q8_0
  cache-type-v: q8_0
  spec-type: draft-mtp
  spec-draft-n-max: 3
  temp: 0.7
  top-k: 20
