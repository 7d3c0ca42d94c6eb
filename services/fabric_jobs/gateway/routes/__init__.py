"""One module per group of routes, each with a `router` that `app.py` lists."""
