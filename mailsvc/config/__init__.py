"""Settings, the secret keys, each process's cache of configuration, and the audit log."""
