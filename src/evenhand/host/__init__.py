"""Making a Linux machine fit to run a server, and checking that it still is."""
