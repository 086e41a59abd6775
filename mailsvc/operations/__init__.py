"""What operators use: API keys, statistics, retention, erasure, backups and copy-db."""
