"""Pages, an API and metrics that `celery txsched flower` adds to stock Flower."""
