# Sources: ggml/src/ggml-common.h, src/models/ and src/llama-hparams.cpp of llama.cpp.

# Bytes per 128 elements. An engine's own types are in its file.
cache_bytes: {f32: 512, f16: 256, bf16: 256, f8_e4m3: 128, q8_0: 136, q5_1: 96, q5_0: 88, q4_1: 80, q4_0: 72, iq4_nl: 72}

# Every layer has a full KV cache, unless the header has a sliding_window_pattern.
attention:
  [llama, mistral3, qwen2, qwen2moe, qwen2vl, qwen3, qwen3moe, qwen3vl, qwen3vlmoe, gemma, gemma4, command-r, phi2, phi3,
   phimoe, granite, granitemoe, chatglm, glm4, glm4moe, minimax-m2, smollm3, starcoder2, seed_oss, dflash, eagle3, apertus,
   arcee, bailingmoe, bailingmoe2, deci, deepseek, dots1, ernie4_5, ernie4_5-moe, exaone, falcon, grok, hunyuan-dense,
   hunyuan-moe, hy_v3, internlm2, mimo2, minicpm, nemotron, olmoe, step35]

# Of each N layers, all but the last have a sliding window.
sliding: {gemma2: 2, gemma3: 6, gemma3n: 5, gpt-oss: 2, cohere2: 4, olmo2: 4, afmoe: 4, mellum: 4}

# The cache holds one compressed latent for K and V together, where the header has key_length_mla.
latent: [deepseek2, deepseek32, glm-dsa, mistral4]

# Besides, it holds a key for the indexer of sparse attention. From the context that is given here, a header without
# indexer_types means that only the first two layers and then every fourth have one.
indexed: {deepseek32: null, glm-dsa: 1048576}

# Of each full_attention_interval layers, all but the last are recurrent.
hybrid: [qwen35, qwen35moe, qwen3next]

# A layer without KV heads is recurrent. In Nemotron it may be feed-forward alone instead, and then has no state.
headless: [granitehybrid, jamba, lfm2, lfm2moe, mamba, mamba2, nemotron_h, nemotron_h_moe]
feed_forward_alone: [nemotron_h, nemotron_h_moe]

# With a drafter they keep a recurrent state for each drafted token.
rolled_back: [qwen35, qwen35moe, nemotron_h, nemotron_h_moe, lfm2, lfm2moe]

# No cache at all.
cacheless:
  [bert, nomic-bert, nomic-bert-moe, jina-bert-v2, jina-bert-v3, modern-bert, neo-bert, eurobert, gemma-embedding,
   dflash-draft]
