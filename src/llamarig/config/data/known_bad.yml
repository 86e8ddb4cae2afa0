# A rule holds when every trait under `when` has a value that matches its pattern, and none under `unless` has.
# planning/service/known_bad.py lists the traits. A service runs in spite of a rule with `allow: [NAME]`.

- name: toolkit-too-old
  when: {toolkit_too_old: "yes"}
  cause: CUDA {toolkit} cannot compile for this GPU.
  remedy: Remove the engine's `cuda` or CMAKE_CUDA_COMPILER, so that llamarig chooses.
  source: https://github.com/ggml-org/llama.cpp/issues/13271

- name: cuda-13.2-iq
  when: {toolkit: '13\.2', tensor_type: "IQ[123]_.*"}
  unless: {cmake: ".*-Xcicc -O1.*"}
  cause: CUDA 13.2 miscompiles the kernels of this model's IQ tensors, and the answers are gibberish.
  remedy: 'Set `engine: {{base: NAME, cuda: 13.0}}`; llamarig installs that toolkit by itself.'
  source: https://github.com/unslothai/unsloth/issues/4849

- name: missing-flag
  when: {absent: ".+", at_hand: "no"}
  cause: "The source of {engine} has no `{absent}`, nor any other spelling of it."
  remedy: "{did_you_mean} Correct or remove it under args, or choose another engine. {who_has}"
  source: https://github.com/ggml-org/llama.cpp/blob/master/common/arg.cpp

- name: missing-feature
  when: {unconfirmed_rare: ".+", at_hand: "no"}
  cause: "{engine} is not known to have {unconfirmed_rare}, and only its binary could tell, after a build or a download."
  remedy: "Remove that, or choose another engine. {who_has}"
  source: https://github.com/ggml-org/llama.cpp/blob/master/tools/server/README.md

- name: unconfirmed-feature
  warn: true
  when: {unconfirmed: ".+", at_hand: "no"}
  unless: {unconfirmed_rare: ".+"}
  cause: "{engine} is not known to have {unconfirmed}. Forks take that over from mainline, so its binary will be asked."
  remedy: "{who_has}"
  source: https://github.com/ggml-org/llama.cpp/blob/master/docs/speculative.md

- name: fork-only-tensors
  when: {foreign_tensors: ".+"}
  cause: Its model has tensors of the type {foreign_tensors}, which {engine} is not known to load.
  remedy: Choose another quant, or add {who_reads} to its `engine`.
  source: https://github.com/ggml-org/llama.cpp/issues/11975

- name: turbo-becomes-kvarn
  when: {engine: beellama, lacks: 'turbo\d.*'}
  cause: BeeLlama 0.4 and later take {lacks}, and use a KVarN cache in its place.
  remedy: "Name the KVarN type, or choose another engine. {who_has}"
  source: https://github.com/Anbeeld/beellama.cpp/blob/main/CHANGELOG.md

- name: cache-type-backend
  when: {not_on_backend: ".+"}
  cause: "{engine} has {not_on_backend} only on other backends than {backend}."
  remedy: Choose a standard cache type such as q8_0.
  source: https://github.com/Anbeeld/beellama.cpp/blob/main/docs/quickstart-qwen36-dflash.md

- name: drafter-without-spec-type
  when: {drafter: ".+"}
  unless: {spec_type: "draft-.*"}
  cause: It has a drafter and no spec-type that uses one, so it would never draft.
  remedy: Add `spec-type`, such as draft-simple or draft-dflash.
  source: https://github.com/ggml-org/llama.cpp/issues/25345

- name: spec-type-without-drafter
  when: {spec_type: "draft-(simple|dflash|eagle3|dspark)"}
  unless: {drafter: ".+"}
  cause: Its spec-type needs a drafter, and it has none.
  remedy: Add `drafter`.
  source: https://github.com/ggml-org/llama.cpp/blob/master/docs/speculative.md

- name: drafter-schema
  when: {drafter_unreadable: "yes"}
  cause: "{engine} cannot run this spec-type with a drafter of the architecture '{drafter}'."
  remedy: Use a `dflash` drafter with draft-dflash on a current engine, or a `dflash-draft` one on beellama-0.3.
  source: https://github.com/Anbeeld/beellama.cpp/issues/92

- name: mtp-without-layers
  when: {spec_type: draft-mtp, mtp_layers: "0"}
  unless: {drafter: ".+"}
  cause: It asks for MTP, and the model file has no MTP layers.
  remedy: Use the model's MTP repository, whose files have the same names, or remove spec-type.
  source: https://github.com/ggml-org/llama.cpp/pull/22673

- name: ngram-one-slot
  when: {spec_type: ngram-mod, slots: "1", recurrent: "yes", old_build: "yes"}
  cause: With one slot, a build this old turns speculation off on a hybrid model without saying so.
  remedy: "Set `parallel: 2`, or move to a newer build."
  source: https://github.com/ggml-org/llama.cpp/pull/19270

- name: slow-cache-pair
  when: {backend: cuda, cache_pair_built: "no"}
  cause: This engine has no flash-attention kernel for the cache pair {cache_pair}, so attention is slow, in older builds by up to 30 times.
  remedy: Use q8_0 or q4_0 for both, or build the engine from source.
  source: https://github.com/ggml-org/llama.cpp/issues/27109

- name: slow-cache-type
  when: {backend: cuda, cache_pair: ".*iq4_nl.*"}
  unless: {engine: "ik_llama.*"}
  cause: iq4_nl has no CUDA flash-attention kernel, so attention would run on the CPU.
  remedy: Use q4_0.
  source: https://github.com/ggml-org/llama.cpp/blob/master/ggml/src/ggml-cuda/fattn.cu

- name: quantised-v-without-flash-attn
  when: {flash_attn: "off", cache_pair: ".*/(?!f16|bf16|f32).*"}
  cause: A quantised V cache needs flash attention.
  remedy: "Set `flash-attn: on`."
  source: https://github.com/ggml-org/llama.cpp/blob/master/src/llama-context.cpp

- name: mmproj-on-cpu-unified
  warn: true
  when: {unified: "yes", mmproj_offload: "no"}
  cause: no-mmproj-offload saves nothing where the GPU shares the host's memory, and makes images slow.
  remedy: "Remove it with `no-mmproj-offload: null`."
  source: https://github.com/Anbeeld/beellama.cpp/blob/main/docs/quickstart-qwen36-dflash.md

- name: nvfp4-before-12.9
  when: {image: ".*vllm.*", word: "(?i).*(nvfp4|modelopt_fp4).*", capability: "12[01]", image_cuda: '11\..*|12\.[0-8]'}
  cause: NVFP4 in vLLM needs CUDA 12.9 on this GPU, and this image or driver has {image_cuda}.
  remedy: Use an image built for CUDA 12.9 or later, on driver 575 or later.
  source: https://github.com/vllm-project/vllm/blob/main/CMakeLists.txt
