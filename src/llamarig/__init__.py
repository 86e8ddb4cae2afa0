"""Deploy llama.cpp and its forks to the GPU machines at home, and keep them answering."""

__version__ = "0.2.0"
