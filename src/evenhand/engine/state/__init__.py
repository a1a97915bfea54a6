"""What the engine knows: machines, users, the queue, usage and reservations."""
