"""The routes, and the checks before them. A handler calls one command or one query."""
