from django.contrib.auth import get_user_model

from motive_django import services
from testproject.grants.charts import Grant


def populate():
    applicant = get_user_model().objects.create_user("applicant")
    services.start(Grant, actor=applicant, context={"applicant": {"email": "applicant@example.org"}})
