"""The words that every other package shares: amounts, machines, jobs, settings, errors."""
