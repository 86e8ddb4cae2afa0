"""Changes what serves: through the gate, and so that the host can undo it by itself."""
