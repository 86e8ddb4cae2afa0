# llama-server's flags. Source: `--help` of mainline b6191, b8646, b9222 and a build of September 2026,
# and the argument parsers of BeeLlama and ik_llama.cpp.
# Each entry lists the names of one flag. The first is the one that llamarig uses.

valued:
  - threads t
  - threads-batch tb
  - ctx-size c
  - n-predict predict n
  - batch-size b
  - ubatch-size ub
  - cache-type-k ctk
  - cache-type-v ctv
  - defrag-thold dt
  - load-mode lm
  - lazy-mode lzm
  - device dev
  - override-tensor ot
  - n-cpu-moe ncmoe
  - n-cpu-ffn ncffn
  - n-gpu-layers gpu-layers ngl
  - split-mode sm
  - tensor-split ts
  - main-gpu mg
  - fit-target fitt
  - fit-ctx fitc
  - model m
  - model-url mu
  - hf-repo hf hfr
  - hf-file hff
  - hf-token hft
  - verbosity log-verbosity lv
  - seed s
  - sampling-seq sampler-seq
  - temp temperature
  - top-nsigma top-n-sigma
  - typical typical-p
  - logit-bias l
  - json-schema j
  - json-schema-file jf
  - model-draft spec-draft-model md
  - hf-repo-draft spec-draft-hf hfd hfrd
  - gpu-layers-draft spec-draft-ngl n-gpu-layers-draft ngld
  - cache-type-k-draft spec-draft-type-k ctkd
  - cache-type-v-draft spec-draft-type-v ctvd
  - device-draft spec-draft-device devd
  - threads-draft spec-draft-threads td
  - threads-batch-draft spec-draft-threads-batch tbd
  - override-tensor-draft spec-draft-override-tensor otd
  - n-cpu-moe-draft spec-draft-n-cpu-moe spec-draft-ncmoe ncmoed
  - ctx-size-draft spec-draft-ctx-size cd
  - spec-draft-p-min draft-p-min
  - spec-draft-p-split draft-p-split
  - draft-max draft draft-n
  - draft-min draft-n-min
  - lookup-cache-static lcs
  - lookup-cache-dynamic lcd
  - ctx-checkpoints swa-checkpoints ctxcp
  - checkpoint-min-step cms
  - checkpoint-every-n-tokens cpent
  - cache-ram cram
  - reverse-prompt r
  - parallel np
  - mmproj mm
  - mmproj-url mmu
  - mmproj-device mmdev
  - alias a
  - ui-config webui-config
  - ui-config-file webui-config-file
  - timeout to
  - slot-prompt-similarity sps
  - attention-max-batch amb
  - mla-use mla

# Valued flags with one name.
plain: >
  cpu-mask cpu-range cpu-strict prio poll prio-batch poll-batch keep numa rpc override-kv
  rope-scaling rope-scale rope-freq-base rope-freq-scale
  yarn-orig-ctx yarn-ext-factor yarn-attn-factor yarn-beta-slow yarn-beta-fast
  lora lora-scaled control-vector control-vector-scaled control-vector-layer-range log-file
  samplers top-k top-p min-p xtc-probability xtc-threshold repeat-last-n repeat-penalty
  presence-penalty frequency-penalty dry-multiplier dry-base dry-allowed-length dry-penalty-last-n
  dry-sequence-breaker adaptive-target adaptive-decay dynatemp-range dynatemp-exp
  mirostat mirostat-lr mirostat-ent grammar grammar-file
  spec-type spec-draft-n-max spec-draft-n-min spec-replace spec-dflash-cross-ctx spec-branch-budget
  spec-ngram-size-n spec-ngram-size-m spec-ngram-min-hits
  spec-ngram-mod-n-min spec-ngram-mod-n-max spec-ngram-mod-n-match
  spec-ngram-simple-size-n spec-ngram-simple-size-m spec-ngram-simple-min-hits
  spec-ngram-map-k-size-n spec-ngram-map-k-size-m spec-ngram-map-k-min-hits
  spec-ngram-map-k4v-size-n spec-ngram-map-k4v-size-m spec-ngram-map-k4v-min-hits
  kv-unified-per-slot pooling image-min-tokens image-max-tokens tags embd-normalize host port path
  cors-origins cors-methods cors-headers api-prefix api-key api-key-file ssl-key-file ssl-cert-file
  chat-template chat-template-file chat-template-kwargs threads-http cache-reuse slot-save-path media-path
  shard moe-cache-mib spec-draft-n-ubatch
  models-dir models-preset models-max sleep-idle-seconds
  reasoning-format reasoning-effort reasoning-budget reasoning-budget-message

# They take on, off or auto.
toggles: [flash-attn fa, fit, reasoning rea, log-colors]

switches:
  - verbose log-verbose v
  - cpu-moe cmoe
  - cpu-moe-draft spec-draft-cpu-moe cmoed
  - embeddings embedding
  - reranking rerank
  - backend-sampling bs
  - special sp
  - run-time-repack rtr
  - mlock
  - no-host
  - swa-full
  - check-tensors
  - log-disable
  - offline
  - ignore-eos
  - spm-infill
  - reuse-port
  - metrics
  - props
  - lora-init-without-apply
  - spec-default

# Switches with a `no-` form: names that turn it on / short names that turn it off.
negatable:
  - mmap
  - direct-io dio / ndio
  - kv-offload kvo / nkvo
  - kv-unified kvu
  - cont-batching cb / nocb
  - repack / nr
  - mmproj-auto / no-mmproj
  - webui ui
  - mmproj-offload
  - op-offload
  - cache-idle-slots
  - cache-prompt
  - context-shift
  - warmup
  - slots
  - jinja
  - perf
  - escape
  - log-prefix
  - log-timestamps
  - prefill-assistant
  - reasoning-preserve
  - spec-dm-adaptive

# A list becomes a comma list, but for these.
repeated: [logit-bias, dry-sequence-breaker, reverse-prompt]
two_words: [control-vector-layer-range, spec-replace]
semicolons: [samplers]

# They take FILE:SCALE, and in older builds and ik_llama.cpp FILE SCALE.
scaled: [lora-scaled, control-vector-scaled]

# Paths that a container needs, besides the files that it reads at its start.
read_folders: [path, shard, media-path, video-ffmpeg-dir]
written_paths: [slot-save-path, log-prompts-dir, log-file, lookup-cache-dynamic]

# Given twice, they add up.
cumulative: [override-tensor, override-tensor-draft, override-kv, lora, control-vector, spec-type]

# LLAMA_ARG_* names that do not follow from a flag's.
environment:
  BATCH: batch-size
  UBATCH: ubatch-size
  N_PARALLEL: parallel
  ROPE_SCALING_TYPE: rope-scaling
  SPEC_DRAFT_CACHE_TYPE_K: cache-type-k-draft
  SPEC_DRAFT_CACHE_TYPE_V: cache-type-v-draft
  SPEC_DRAFT_HF_REPO: hf-repo-draft
  HFD_REPO: hf-repo-draft
  CHECKPOINT_MIN_SPACING_NT: checkpoint-min-step
  CHECKPOINT_EVERY_NT: checkpoint-every-n-tokens
  STATIC_PATH: path
  ENDPOINT_METRICS: metrics
  ENDPOINT_PROPS: props
  ENDPOINT_SLOTS: slots
  NO_ENDPOINT_SLOTS: no-slots
  THINK: reasoning-format
  THINK_BUDGET: reasoning-budget
  THINK_BUDGET_MESSAGE: reasoning-budget-message

# Variables from before all began with LLAMA_ARG_.
older_environment:
  LLAMA_CHAT_TEMPLATE_KWARGS: chat-template-kwargs
  LLAMA_LOG_FILE: log-file

# The server's built-in presets, which `import` writes out. Source: common/arg.cpp of mainline.
presets:
  fim-qwen-1.5b-default: >
    -hf ggml-org/Qwen2.5-Coder-1.5B-Q8_0-GGUF:Q8_0
    --port 8012 -ub 1024 -b 1024 -c 0 --cache-reuse 256
  fim-qwen-3b-default: >
    -hf ggml-org/Qwen2.5-Coder-3B-Q8_0-GGUF:Q8_0
    --port 8012 -ub 1024 -b 1024 -c 0 --cache-reuse 256
  fim-qwen-7b-default: >
    -hf ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF:Q8_0
    --port 8012 -ub 1024 -b 1024 -c 0 --cache-reuse 256
  fim-qwen-7b-spec: >
    -hf ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF:Q8_0
    -hfd ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF:Q8_0 --spec-type draft-simple
    --port 8012 -ub 1024 -b 1024 -c 0 --cache-reuse 256
  fim-qwen-14b-spec: >
    -hf ggml-org/Qwen2.5-Coder-14B-Q8_0-GGUF:Q8_0
    -hfd ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF:Q8_0 --spec-type draft-simple
    --port 8012 -ub 1024 -b 1024 -c 0 --cache-reuse 256
  fim-qwen-30b-default: >
    -hf ggml-org/Qwen3-Coder-30B-A3B-Instruct-Q8_0-GGUF:Q8_0
    --port 8012 -ub 1024 -b 1024 -c 0 --cache-reuse 256
  gpt-oss-20b-default: >
    -hf ggml-org/gpt-oss-20b-GGUF
    --port 8013 -ub 2048 -b 32768 -np 2 -c 262144 --temp 1.0 --top-p 1.0 --top-k 0 --min-p 0.01 --jinja
  gpt-oss-120b-default: >
    -hf ggml-org/gpt-oss-120b-GGUF
    --port 8013 -ub 2048 -b 32768 -np 2 -c 262144 --temp 1.0 --top-p 1.0 --top-k 0 --min-p 0.01 --jinja
  vision-gemma-4b-default: >
    -hf ggml-org/gemma-3-4b-it-qat-GGUF --port 8014 -c 0 --jinja
  vision-gemma-12b-default: >
    -hf ggml-org/gemma-3-12b-it-qat-GGUF --port 8014 -c 0 --jinja
  embd-gemma-default: >
    -hf ggml-org/embeddinggemma-300M-qat-q4_0-GGUF:Q4_0
    --port 8011 -ub 2048 -b 2048 -np 32 -c 65536 --embeddings
