"""Who asked which model, and for how many tokens: into SQLite, and out again.

Its modules are imported where they are used, since a Python that was built by hand may lack sqlite3.
"""
