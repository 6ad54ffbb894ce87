"""Moving schedules in and out: export files, and the data of other schedulers."""
