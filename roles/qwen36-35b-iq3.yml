# Its source ran the whole context of 262,144 tokens, which leaves no room for a current build's buffers.
description: Qwen3.6-35B-A3B at IQ3_S, on a 16 GB card
engine: llama.cpp
model: unsloth/Qwen3.6-35B-A3B-GGUF:UD-IQ3_S
args:
  ctx-size: 131072
  parallel: 1
  n-gpu-layers: 99
  flash-attn: on
  cache-type-k: q4_0
  cache-type-v: q4_0
  context-shift: true
  cache-reuse: 512
  no-mmap: true
  threads: 6
  jinja: true
