"""Time each feature at a usual size and at ten times that, on a throwaway PostgreSQL with fsync on."""

import argparse
import os

import django

from tests.support.servers import Postgres


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("part", choices=["features", "tables", "families", "lists"])
    parser.add_argument("--only", default="", metavar="TEXT,...", help="only features with this in their name")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size; below 1 for a trial")
    parser.add_argument("--memory", default="128MB", help="PostgreSQL's shared_buffers")
    options = parser.parse_args()
    with Postgres(fsync=True, settings={"max_wal_size": "8GB", "shared_buffers": options.memory}) as postgres:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="benchmarks.settings",
            BENCH_DATABASE=postgres.url,
            BENCH_BROKER="",
            BENCH_APPS="rest_framework motive_django benchmarks.growth",
        )
        django.setup()
        from benchmarks.growth import families, features, tables

        if options.part == "features":
            features.run(options.only.split(","), options.scale)
        elif options.part == "families":
            families.run(options.scale)
        elif options.part == "lists":
            from benchmarks.growth import lists  # its projection has a table only in its own databases

            lists.run(postgres, options.scale)
        else:
            tables.run(postgres, options.scale)


main()
