"""Estimates how much memory services need, from GGUF headers alone."""
