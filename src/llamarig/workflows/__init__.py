"""Procedures. Each reads top to bottom, and tells a Reporter how it goes."""
