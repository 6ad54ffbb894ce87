import os
import subprocess
import sys

CASE = """
import logging, unittest
import django
from celery import Celery
from celery_txsched.testing import SchedulesMixin

django.setup()
app = Celery("shop")

class Case(SchedulesMixin, unittest.TestCase):
    def test_it(self):
        with self.assertLogs("django"):
            self.txsched.advance(1)
            logging.getLogger("django").info("still heard")

unittest.main()
"""


def test_the_first_advance_leaves_a_django_projects_logging_alone(tmp_path):
    (tmp_path / "shop_settings.py").write_text("SECRET_KEY = 'tests'")
    environment = {**os.environ, "DJANGO_SETTINGS_MODULE": "shop_settings"}
    subprocess.run([sys.executable, "-c", CASE], cwd=tmp_path, env=environment, check=True)
