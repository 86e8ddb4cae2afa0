# BeeLlama's quickstart, moved to 0.4: the published drafters no longer load on 0.3, and 0.4 has neither
# `dflash` nor `spec-dflash-cross-ctx`. It also keeps 150 MiB of state for each drafted token, so the context and
# the draft depth are cut to fit the card.
description: Qwen3.6-27B at Q5_K_S with a DFlash drafter and vision, on a 24 GB card
engine: [beellama, llama.cpp]
model: unsloth/Qwen3.6-27B-GGUF:Q5_K_S
drafter: Anbeeld/Qwen3.6-27B-DFlash-GGUF:Q4_K_M
mmproj: unsloth/Qwen3.6-27B-GGUF/mmproj-BF16.gguf
args:
  ctx-size: 65536
  parallel: 1
  kv-unified: true
  n-gpu-layers: all
  spec-type: draft-dflash
  spec-draft-ngl: all
  spec-draft-n-max: 8
  batch-size: 2048
  ubatch-size: 512
  cache-type-k: q5_0
  cache-type-v: q4_1
  flash-attn: on
  no-mmproj-offload: true
  no-mmap: true
  mlock: true
  no-host: true
  jinja: true
  reasoning: on
  chat-template-kwargs: {preserve_thinking: true}
  temp: 0.6
  top-k: 20
  top-p: 1.0
  min-p: 0.0
