"""A contender's process: it reads one call a line as JSON, and answers with one line."""

import json
import os
import pkgutil
import sys
import traceback


def serve(name: str, options: dict) -> None:
    # Whatever the libraries and their workers print goes to the log, not into the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    if "DJANGO_SETTINGS_MODULE" in os.environ:
        import django

        django.setup()
    job = pkgutil.resolve_name(f"benchmarks.contenders.{name}")(**options)
    with job.cleanup:
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(job, method)(*arguments)), file=answers)


if __name__ == "__main__":
    try:
        serve(sys.argv[1], json.loads(sys.argv[2]))
    except BaseException:
        traceback.print_exc()
    # A usual exit would wait for the libraries' threads, some of which never end.
    os._exit(0)
