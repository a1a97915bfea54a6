"""Jobs on the machines of a Ray cluster, which supplies membership and transport."""
