"""One controller for each section of the console."""
