"""Each recipient's in-app notifications.

`items` has the SQL, `streams` follows inboxes as they change, and `admin` is `mail.inbox`.
"""
