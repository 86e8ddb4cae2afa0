# Known only from its users' reports. Its author has called it unnecessary since May 2026, so roles list
# it after `atomic`. The size of its turbo4 is not known.
description: NJannasch's MTP and TurboQuant branch; its master has no turbo types
git: https://github.com/NJannasch/llama.cpp.git
ref: mtp-turboquant
features: {draft-mtp: [], ngram-mod: [], turbo4: [cuda]}
refuses: [--load-mode, --checkpoint-min-step]
