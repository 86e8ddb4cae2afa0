# Its source reports the gain (98 to 144 tokens/s) and not the flags. These are qwen36-35b-iq3's, with a
# common draft depth and a context cut to make room for the MTP layer. With that layer, IQ3_S no longer fits.
description: Qwen3.6-35B-A3B at IQ3_XXS with MTP, on a 16 GB card
engine: llama.cpp
model: unsloth/Qwen3.6-35B-A3B-MTP-GGUF:UD-IQ3_XXS
args:
  ctx-size: 65536
  parallel: 1
  n-gpu-layers: 99
  flash-attn: on
  cache-type-k: q4_0
  cache-type-v: q4_0
  spec-type: draft-mtp
  spec-draft-n-max: 2
  no-mmap: true
  threads: 6
  jinja: true
