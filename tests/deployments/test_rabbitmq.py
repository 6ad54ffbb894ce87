import pytest

from tests.support.deployments import RabbitMQ

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.mark.parametrize("queue_type", ["quorum", "classic"])
def test_a_broker_that_fills_up_and_is_killed_loses_nothing(start, open_site, queue_type):
    rabbit = start(RabbitMQ())
    site = open_site(
        **rabbit.conf,
        task_default_queue_type=queue_type,
        task_default_exchange_type="topic",
        broker_transport_options={"confirm_publish": True},
    )
    site.check_it_works()
    assert f"celery\t{queue_type}" in rabbit.ctl("list_queues", "name", "type")

    with site.under_load(), rabbit.memory_alarm():
        site.beat.wait_for_log("The broker is down")
    site.beat.wait_for_log("The broker is back")

    with site.under_load():
        rabbit.kill()
        site.beat.wait_for_log("The broker is down", 2)
        rabbit.start()
    site.check_it_works()
