"""The routes, and what stands before them. A handler calls one command or one query."""
