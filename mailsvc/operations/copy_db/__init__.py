"""`mailsvc copy-db`: moving a service from SQLite to PostgreSQL."""
