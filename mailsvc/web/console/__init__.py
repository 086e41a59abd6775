"""The admin console at `/admin`. Start with `app.py`."""
