"""Stores and queries, in SQLite, who used which model and for how many tokens.

Its modules are imported where they are used, since a Python that was built by hand may lack sqlite3.
"""
