"""Recipients, their preferences and quiet hours, and their own unsubscribes."""
