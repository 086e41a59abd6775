"""Settings, the secrets among them, their cache in each process, and the audit log."""
