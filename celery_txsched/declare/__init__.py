"""Schedules that come from code: decorators and ``beat_schedule`` entries."""
