# The one report of these flags on a 5090 found them slower than no speculation. Let `tune` decide.
description: Qwen3.6-27B at Q5_K_XL with MTP, on a 32 GB card
engine: llama.cpp
model: unsloth/Qwen3.6-27B-MTP-GGUF:UD-Q5_K_XL
args:
  ctx-size: 131072
  flash-attn: on
  spec-type: draft-mtp
  spec-draft-n-max: 2
  # Not in the report. With four slots and an f16 cache it leaves a 5090 no headroom, and layers move to the CPU.
  parallel: 1
  n-gpu-layers: 99
