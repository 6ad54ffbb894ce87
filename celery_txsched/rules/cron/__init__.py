"""Cron expressions: their syntax, and their occurrences in a time zone."""

from celery_txsched.rules.cron.expression import Dialect, celery_expression, normalised
from celery_txsched.rules.cron.matches import next_match

__all__ = ["Dialect", "celery_expression", "next_match", "normalised"]
