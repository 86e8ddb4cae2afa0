"""Changes what a host serves. New servers must pass the gate, and the host can undo a change by itself."""
