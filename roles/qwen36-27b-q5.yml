description: Qwen3.6-27B at Q5_K_XL without speculation, on a 32 GB card
engine: llama.cpp
model: unsloth/Qwen3.6-27B-GGUF:UD-Q5_K_XL
args:
  ctx-size: 32768
  parallel: 1
  n-gpu-layers: 99
  flash-attn: on
  cache-type-k: q8_0
  cache-type-v: q8_0
  jinja: true
