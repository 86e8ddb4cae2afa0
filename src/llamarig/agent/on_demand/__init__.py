"""Decides which of the models that load on demand are loaded. `residency` owns that record."""
