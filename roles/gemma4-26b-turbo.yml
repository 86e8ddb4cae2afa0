description: Gemma 4 26B-A4B at Q8_K_XL with a turbo4 cache, beside qwen36-35b-mtp-turbo on a DGX Spark
engine: [atomic, njannasch]
model: unsloth/gemma-4-26B-A4B-it-GGUF:UD-Q8_K_XL
args:
  ctx-size: 262144
  n-gpu-layers: 999
  flash-attn: on
  cache-type-k: turbo4
  cache-type-v: turbo4
  no-mmap: true
  threads: 8
  jinja: true
