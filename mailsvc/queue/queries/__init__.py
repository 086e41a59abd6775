"""All SQL on the jobs table. No module outside `queue` and `store` may touch that table.

- `jobs`: publishing, and a worker's claims, leases and results.
- `lane_heads`: what a worker reads to decide what to claim next.
- `job_control`: canceling and rescheduling.
- `dead_letters`: listing and replaying the jobs that have failed.
- `editing`: locking a job, and changing its payload, lane or times.
- `lookup`: finding the job of an email, a bundle or a session.
- `pruning`: deleting in bulk.
- `queue_state`: counts and lists for operators.
"""
