"""Write the coming release's exports to tests/fixtures: `python -m tests.release.write_fixtures`.

Run it again whenever the format changes before that release. Afterwards they must stay as they are.
"""

import logging
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import django
from django.core.management import call_command
from django.test import override_settings

RELEASE = "0.3"
ROOT = Path(__file__).parents[2]


def main():
    os.environ |= {"DJANGO_SETTINGS_MODULE": "tests.settings", "TEST_DATABASE": "sqlite"}
    os.environ["TEST_DATABASE_URL"] = ":memory:"
    django.setup()
    logging.disable()  # the sample fails on purpose
    from django.contrib.auth.models import User

    from tests.services.maintenance import test_export_of_submissions as submissions
    from tests.support import sample

    call_command("migrate", run_syncdb=True, verbosity=0)
    builders = {"release": sample.build, "submissions": lambda: submissions.build(User.objects.create_user("alice"))}
    for name, build in builders.items():
        call_command("flush", interactive=False, verbosity=0)
        with TemporaryDirectory() as media, override_settings(MEDIA_ROOT=media):
            build()
        text = sample.export().replace(f"{ROOT}/", "").replace(f"{sys.prefix}/", "")  # in tracebacks
        (ROOT / "tests" / "fixtures" / f"{name}-{RELEASE}.jsonl").write_text(text)


if __name__ == "__main__":
    main()
