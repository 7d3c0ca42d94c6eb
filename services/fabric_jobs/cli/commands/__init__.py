"""One module per group of commands, each with a `register(app)` that `main.py` lists.

Every module is imported for `fabctl --help`, so each keeps its heavy imports inside its functions.
"""
