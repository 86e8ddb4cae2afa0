description: A 135M model that answers on any CPU, to try llamarig with
engine: {conda: llama.cpp * cpu*}
model: HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0
args:
  ctx-size: 4096
