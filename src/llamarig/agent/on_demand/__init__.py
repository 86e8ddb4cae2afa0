"""Room for the models that load on demand: who gets it, and who gives it up."""
