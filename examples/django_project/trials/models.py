from django.db import models


class Account(models.Model):
    email = models.EmailField(unique=True)
    plan = models.CharField(max_length=10, default="trial")
