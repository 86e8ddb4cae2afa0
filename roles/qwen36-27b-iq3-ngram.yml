# A context of 196K loads on this card, and runs out of memory once about 50K of it is filled.
description: Qwen3.6-27B at IQ3_XXS with n-gram speculation, on a 16 GB card
engine: llama.cpp
model: unsloth/Qwen3.6-27B-GGUF:UD-IQ3_XXS
args:
  ctx-size: 131072
  parallel: 2  # older builds turn speculation off on a hybrid model with one slot
  n-gpu-layers: 99
  flash-attn: on
  cache-type-k: q4_0
  cache-type-v: q4_0
  spec-type: ngram-mod
  spec-ngram-mod-n-match: 24
  spec-ngram-mod-n-min: 12
  spec-ngram-mod-n-max: 48
  context-shift: true  # this and cache-reuse do nothing on Qwen3.6, as the server's log says
  cache-reuse: 512
  no-mmap: true
  threads: 6
  jinja: true
