"""The requests and replies that the service and its client share."""
