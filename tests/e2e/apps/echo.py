"""One task that records its argument and returns it."""

from app_base import app, record


@app.task
def echo(word):
    record("echo", word=word)
    return word
