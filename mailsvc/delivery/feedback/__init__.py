"""Feedback on mail that a provider accepted: deliveries, bounces and complaints.

It comes in through `reports` (callers and mailed bounces) and `events` (providers). Each makes a
`Report`, `matching` finds its email, and `apply` records it. `waiting` keeps one that is early.
"""

from mailsvc.delivery.feedback.apply import RecordedFeedback
from mailsvc.delivery.feedback.reports import BouncePreview, BounceResult, Feedback

__all__ = ["BouncePreview", "BounceResult", "Feedback", "RecordedFeedback"]
