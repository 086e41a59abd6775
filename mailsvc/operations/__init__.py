"""What operators use: keys, tenants, stats, activity, retention, erasure, backup, copy-db."""
