"""A drip campaign for two tenants. Each contact has one schedule, which each email moves on to the next."""

import os
from dataclasses import dataclass, replace
from datetime import timedelta

from celery import Celery

from celery_txsched import Next, ScheduleId, Schedules, current_occurrence, handles

app = Celery("drip", broker=os.environ.get("CELERY_BROKER_URL", "redis://localhost:6379/0"))
app.conf.update(beat_scheduler="txsched", txsched_namespace="drip")
schedules = Schedules(app)

# For each tenant: the subject, and the days to wait before sending it.
CAMPAIGNS = {
    "acme": [("Welcome", 0), ("Three tips", 2), ("Your trial is ending", 10)],
    "globex": [("Hello", 0), ("A case study", 7)],
}


@dataclass
class SendEmail:
    address: str
    part: int = 0


def enrol(tenant, address):
    """A contact who is in the campaign already keeps their place."""
    schedules.tenant(tenant).once(ScheduleId("drip", address), SendEmail(address), after=0, if_pending="keep")


def unsubscribe(tenant, address):
    schedules.tenant(tenant).cancel(ScheduleId("drip", address))


@handles(SendEmail)
def send(email):
    tenant = current_occurrence().tenant
    (subject, _), *rest = CAMPAIGNS[tenant][email.part :]
    print(f"{tenant} to {email.address}: {subject}")
    if not rest:
        return None
    _, days = rest[0]
    return Next(after=timedelta(days=days), message=replace(email, part=email.part + 1))


if __name__ == "__main__":
    enrol("acme", "reader@example.com")
    enrol("globex", "reader@example.com")
