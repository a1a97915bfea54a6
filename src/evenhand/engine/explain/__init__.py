"""Answers for people: why a task waits, and where each user stands. None changes the state."""
