"""Schedules that follow a database's transactions: `contrib.django` and `contrib.sqlalchemy`."""
