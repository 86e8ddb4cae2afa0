# The oldest toolkit that compiles for each capability. Source: ggml/src/ggml-cuda/CMakeLists.txt of llama.cpp.
oldest_toolkit: {50: "11.0", 86: "11.1", 87: "11.4", 89: "11.8", 100: "12.8", 103: "12.9", 110: "13.0", 120: "12.8", 121: "12.9"}

# CUDA 13 dropped everything before Turing. Source: its release notes.
oldest_capability: {"11.0": 35, "12.0": 50, "13.0": 75}

# The driver series that came with each toolkit, where neither the toolkit nor the driver can be asked.
# Source: the release notes' table.
driver:
  {"11.0": 450, "11.1": 455, "11.4": 470, "11.8": 520, "12.0": 525, "12.1": 530, "12.2": 535, "12.3": 545,
   "12.4": 550, "12.5": 555, "12.6": 560, "12.8": 570, "12.9": 575, "13.0": 580, "13.1": 590, "13.2": 595,
   "13.3": 610, "13.5": 620}

# The newest gcc of each toolkit, where its headers cannot be read. Source: crt/host_config.h.
newest_gcc: {"11.0": 9, "11.1": 10, "11.4": 11, "12.0": 12, "12.4": 13, "12.8": 14, "13.0": 15}

# From this glibc on, its math.h clashes with the toolkit's: cospi in 2.41, rsqrt by 2.43. This counts only until the
# toolkit can be tried. Source: llama.cpp issue 23205.
first_bad_glibc: {"11.0": "2.41", "13.0": "2.43", "13.2": null}

# Their kernels use instructions of that one architecture, and ik_llama.cpp does not add the suffix itself.
specific: [120, 121]

# Taken only when no other installed toolkit fits. See cuda-13.2-iq in known_bad.yml.
distrusted: ["13.2"]

# What is installed from conda-forge when nothing on the host fits, in order of preference.
private: ["13.0", "12.9", "12.8", "12.4"]
packages: [cuda-nvcc, cuda-cudart-dev, cuda-driver-dev, libcublas-dev, cuda-cuobjdump, openssl=3]
# It compiles against the headers of its own C library, which must be older than any first_bad_glibc.
sysroot: {x86_64: [sysroot_linux-64<2.41], aarch64: [sysroot_linux-aarch64<2.41]}

# K and V types whose flash-attention kernels are always built. Any other pair runs on the CPU unless
# GGML_CUDA_FA_ALL_QUANTS is on. Source: llama.cpp issues 27109 and 24485.
default_cache_pairs: [f16/f16, bf16/bf16, q8_0/q8_0, q4_0/q4_0]
