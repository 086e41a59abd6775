"""All SQL on the jobs table."""
