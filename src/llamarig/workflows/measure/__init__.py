"""fit, bench and tune."""
