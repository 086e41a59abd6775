"""Carries deliveries to their channel, as jobs on the queue.

A *batch* is the deliveries that one job sends as one message: a single delivery, or a digest's.
Its id is stored as `bundle_id`, in the deliveries, in the job's payload and in a digest's window.
"""
