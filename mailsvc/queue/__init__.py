"""Jobs, leases and retries. Of mail it knows only that a job may hold an email's id."""
