"""The REST API: one Litestar controller for each resource, listed in `controllers.py`."""
