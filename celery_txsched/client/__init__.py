"""`Schedules`, what it sends, and what a run knows of itself."""
