"""Runs a short piece of the load under each planted fault in turn, on empty tables, and logs the checker's verdict."""

import os
from contextlib import contextmanager, nullcontext
from pathlib import Path

from django.apps import apps
from django.db import connection

from testproject import gateway
from tests.chaos import checker, journal


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


def trigger(when, table, body):
    """A fault in the database, which does not depend on how the engine writes. `body` is PL/pgSQL."""

    @contextmanager
    def plant():
        execute(
            "CREATE FUNCTION plant() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            f"IF pg_trigger_depth() = 1 THEN {body}; END IF; RETURN coalesce(NEW, OLD); END $$;"
            f"CREATE TRIGGER plant {when} ON {table} FOR EACH ROW EXECUTE FUNCTION plant()"
        )
        yield
        execute("DROP FUNCTION plant CASCADE")

    return plant


def losing(table, condition):
    return trigger("AFTER INSERT", table, f"DELETE FROM {table} lost WHERE lost = NEW AND {condition}")


def keeping(table, column, condition="true"):
    return trigger("BEFORE UPDATE", table, f"IF {condition} THEN NEW.{column} := OLD.{column}; END IF")


def copying(table, key, condition="true", changes=""):
    copy = (
        f"NEW.{key} := nextval(pg_get_serial_sequence('{table}', '{key}')); {changes} INSERT INTO {table} SELECT NEW.*"
    )
    return trigger("AFTER INSERT", table, f"IF {condition} THEN {copy}; END IF")


def judge(load, plants, charges_log):
    """`plants` has, by name, each fault and the violations that it must cause. With no fault there must be none."""
    tables = [model._meta.db_table for model in apps.get_models()]
    for name, (plant, *expected) in {"no fault": (nullcontext,), **plants}.items():
        execute(f"TRUNCATE {', '.join(tables)} CASCADE")
        for log in ("deliveries", *checker.LOGS):
            (journal.folder() / f"{log}.jsonl").unlink(missing_ok=True)
        earlier = gateway.read_log(Path(charges_log))
        with plant():
            load()
        payments = (one for id, one in gateway.read_log(Path(charges_log)).items() if id not in earlier)
        charges = [payment for payment in payments if payment["status"] == "paid"]
        seen = checker.Evidence(os.environ["TEST_DATABASE_URL"], journal.folder(), charges)
        journal.write("verdicts", plant=name, expected=expected, found=list(checker.violations(seen)))
