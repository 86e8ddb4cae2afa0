# Sources: ggml/src/ggml-common.h, src/models/ and src/llama-hparams.cpp of llama.cpp.

# Bytes per 128 elements. An engine's own types are in its file.
cache_bytes: {f32: 512, f16: 256, bf16: 256, q8_0: 136, q5_1: 96, q5_0: 88, q4_1: 80, q4_0: 72, iq4_nl: 72}

# Every layer has a full KV cache, unless the header has a sliding_window_pattern.
attention:
  [llama, mistral3, qwen2, qwen2moe, qwen2vl, qwen3, qwen3moe, qwen3vl, qwen3vlmoe, gemma, gemma4, command-r, phi3,
   granite, granitemoe, glm4, glm4moe, minimax-m2, smollm3, starcoder2, seed_oss, dflash]

# Of each N layers, all but the last have a sliding window.
sliding: {gemma2: 2, gemma3: 6, gpt-oss: 2, cohere2: 4}

# Of each full_attention_interval layers, all but the last are recurrent.
hybrid: [qwen35, qwen35moe, qwen3next]

# No cache at all.
cacheless: [bert, nomic-bert, nomic-bert-moe, jina-bert-v2, modern-bert, neo-bert, dflash-draft]
