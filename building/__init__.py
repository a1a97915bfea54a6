"""How the hot modules are compiled: for a wheel, and in place for development."""
