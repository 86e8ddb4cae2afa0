description: Qwen3.6-35B-A3B at IQ3_S with its whole context, on a 16 GB card
engine: llama.cpp
model: unsloth/Qwen3.6-35B-A3B-GGUF:UD-IQ3_S
args:
  ctx-size: 262144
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
