"""The choices of a policy. Each reads the state, and the cycle acts on what it proposes."""
