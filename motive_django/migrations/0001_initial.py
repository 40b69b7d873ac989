from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def compress_with_lz4(apps: Any, schema_editor: Any) -> None:
    """PostgreSQL's default compression would take a third of a large autosave's time."""
    if schema_editor.connection.vendor == "postgresql":
        with schema_editor.connection.cursor() as cursor:
            cursor.execute("SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)")
            if cursor.rowcount:
                cursor.execute("ALTER TABLE motive_django_instance ALTER COLUMN context SET COMPRESSION lz4")


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Scanner",
            fields=[
                ("token", models.TextField(primary_key=True, serialize=False)),
                ("fence", models.TextField(null=True)),
                ("due_at", models.DateTimeField()),
                ("seen_at", models.DateTimeField()),
                ("survey_at", models.DateTimeField()),
                ("cursor", models.BigIntegerField(default=0)),
                ("surveyed", models.BigIntegerField(default=0)),
                ("degraded", models.BooleanField(default=False)),
                ("passed_at", models.DateTimeField(null=True)),
                ("ready", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Failure",
            fields=[
                ("number", models.BigAutoField(primary_key=True, serialize=False)),
                ("chart", models.TextField()),
                ("ref", models.TextField()),
                ("kind", models.TextField()),
                ("target", models.TextField(default="")),
                ("detail", models.TextField()),
                ("trace", models.TextField(default="")),
                ("content", models.TextField(null=True)),
                ("actor", models.TextField(default="")),
                ("open", models.BooleanField(default=False)),
                ("at", models.DateTimeField()),
            ],
            options={
                "verbose_name": "failure",
                "verbose_name_plural": "failures",
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(fields=["ref", "number"], name="motive_failure_ref"),
                    models.Index(fields=["at"], name="motive_failure_age"),
                    models.Index(condition=models.Q(("open", True)), fields=["ref"], name="motive_failure_open"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Instance",
            fields=[
                ("number", models.BigAutoField(primary_key=True, serialize=False)),
                ("chart", models.CharField(max_length=100)),
                ("id", models.CharField(max_length=200)),
                ("scope", models.TextField()),
                ("owner", models.TextField()),
                ("ref", models.TextField()),
                ("version", models.IntegerField()),
                ("state", models.TextField()),
                ("memory", models.TextField(default="")),
                ("context", models.TextField()),
                ("position", models.BigIntegerField()),
                ("token", models.TextField()),
                ("done", models.BooleanField(default=False)),
                ("committed", models.BooleanField(default=False)),
                ("mailed", models.BooleanField(default=False)),
                (
                    "parked",
                    models.TextField(
                        choices=[
                            ("paused", "An operator paused it."),
                            ("message", "A message keeps failing."),
                            ("effect", "The outcome of an effect is unknown."),
                            ("commit", "An effect ran, but its step cannot be committed."),
                        ],
                        null=True,
                    ),
                ),
                (
                    "quarantined",
                    models.TextField(
                        choices=[
                            ("snapshot", "The snapshot cannot be read."),
                            ("message", "A queued message cannot be read."),
                        ],
                        null=True,
                    ),
                ),
                ("created_at", models.DateTimeField()),
                ("updated_at", models.DateTimeField()),
                ("idle_since", models.DateTimeField()),
                ("mail_due", models.DateTimeField(null=True)),
                ("timer_due", models.DateTimeField(null=True)),
                ("claim_due", models.DateTimeField(null=True)),
                ("prune_due", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name": "instance",
                "verbose_name_plural": "instances",
                "permissions": [
                    ("pause_instance", "Can pause an instance"),
                    ("resume_instance", "Can resume an instance"),
                    ("retry_instance", "Can retry an intent or a message"),
                    ("skip_instance", "Can skip an intent or a message"),
                    ("record_receipt_instance", "Can record an effect's receipt"),
                    ("release_claim_instance", "Can release an effect's claim"),
                    ("acknowledge_instance", "Can acknowledge a failure"),
                    ("repair_instance", "Can repair a snapshot"),
                    ("purge_instance", "Can purge a finished instance"),
                    ("erase_instance", "Can erase a person's data"),
                    ("view_hidden_instance", "Can view hidden fields"),
                ],
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(fields=["owner", "chart", "done"], name="motive_instance_owner"),
                    models.Index(fields=["chart", "state", "number"], name="motive_instance_state"),
                    models.Index(
                        condition=models.Q(("committed", False), ("done", False)),
                        fields=["chart", "idle_since"],
                        name="motive_instance_idle",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("claim_due__isnull", True),
                            ("mail_due__isnull", False),
                            ("parked__isnull", True),
                            ("quarantined__isnull", True),
                        ),
                        fields=["mail_due"],
                        name="motive_instance_mail",
                    ),
                    models.Index(
                        condition=models.Q(("mail_due__isnull", False)),
                        fields=["number"],
                        name="motive_instance_waiting",
                    ),
                    models.Index(
                        condition=models.Q(("claim_due__isnull", False)),
                        fields=["number"],
                        name="motive_instance_frozen",
                    ),
                    models.Index(
                        condition=models.Q(("parked__isnull", False)), fields=["number"], name="motive_instance_parked"
                    ),
                    models.Index(
                        condition=models.Q(("quarantined__isnull", False)),
                        fields=["number"],
                        name="motive_instance_quarantined",
                    ),
                    models.Index(
                        condition=models.Q(("prune_due__isnull", False)),
                        fields=["prune_due"],
                        name="motive_instance_prune",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("id", "chart", "scope"), name="motive_instance_key"),
                    models.UniqueConstraint(fields=("ref",), name="motive_instance_ref"),
                ],
            },
        ),
        migrations.CreateModel(
            name="EffectClaim",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("effect", models.TextField()),
                ("request_id", models.TextField(null=True)),
                ("digest", models.TextField()),
                ("token", models.TextField()),
                ("fingerprint", models.TextField()),
                ("call", models.TextField()),
                ("receipt", models.TextField(null=True)),
                ("spent", models.BooleanField(default=False)),
                ("attempts", models.IntegerField()),
                ("raised", models.BooleanField(default=False)),
                ("fence", models.TextField()),
                ("lease_until", models.DateTimeField()),
                ("created_at", models.DateTimeField()),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="claims",
                        to="motive_django.instance",
                    ),
                ),
            ],
            options={
                "verbose_name": "claim",
                "verbose_name_plural": "claims",
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(fields=["instance", "digest"], name="motive_claim_instance"),
                    models.Index(fields=["created_at"], name="motive_claim_age"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("spent", False)), fields=("instance",), name="motive_claim_unspent"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="DiaryEntry",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "instance_id", "position", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("position", models.BigIntegerField()),
                ("event", models.TextField()),
                ("payload", models.TextField()),
                ("trusted", models.BooleanField()),
                ("actor", models.TextField()),
                ("request_id", models.TextField(null=True)),
                ("digest", models.TextField(null=True)),
                ("from_state", models.TextField()),
                ("to_state", models.TextField()),
                ("receipt", models.TextField(null=True)),
                ("context", models.TextField(null=True)),
                ("at", models.DateTimeField()),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="diary",
                        to="motive_django.instance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("digest__isnull", False)),
                        fields=("instance", "request_id"),
                        name="motive_diary_request",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Assignment",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "instance_id",
                        "assignee",
                        "state",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("assignee", models.TextField()),
                ("state", models.TextField()),
                ("open", models.BooleanField()),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="assignments",
                        to="motive_django.instance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["assignee", "open", "instance"], name="motive_assignment_inbox")],
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("number", models.BigAutoField(primary_key=True, serialize=False)),
                ("kind", models.TextField(choices=[("event", "Event"), ("timer", "Timer"), ("outcome", "Outcome")])),
                ("version", models.IntegerField()),
                ("name", models.TextField()),
                ("payload", models.TextField()),
                ("state", models.TextField(null=True)),
                ("actor", models.TextField()),
                ("request_id", models.TextField(null=True)),
                ("digest", models.TextField(null=True)),
                ("created_at", models.DateTimeField()),
                ("due_at", models.DateTimeField(null=True)),
                ("retry_at", models.DateTimeField(null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="messages",
                        to="motive_django.instance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["instance", "due_at", "number"],
                        name="motive_message_order",
                        condition=models.Q(("instance__isnull", False)),
                    ),
                    models.Index(
                        condition=models.Q(("state__isnull", False)),
                        fields=["instance", "state"],
                        name="motive_message_armed",
                    ),
                    models.Index(
                        condition=models.Q(("retry_at__isnull", False)),
                        fields=["instance"],
                        name="motive_message_troubled",
                    ),
                    models.Index(
                        condition=models.Q(("due_at__isnull", True)),
                        fields=["created_at"],
                        name="motive_message_settled",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("request_id__isnull", False)),
                        fields=("instance", "request_id"),
                        name="motive_message_request",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="OutboxIntent",
            fields=[
                ("number", models.BigAutoField(primary_key=True, serialize=False)),
                ("chart", models.TextField()),
                ("version", models.IntegerField()),
                ("position", models.BigIntegerField()),
                ("key", models.TextField()),
                ("name", models.TextField()),
                ("payload", models.TextField()),
                ("state", models.TextField(null=True)),
                ("ordered", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField()),
                ("due_at", models.DateTimeField(null=True)),
                ("fence", models.TextField(null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                ("troubled", models.BooleanField(db_default=False)),
                ("exhausted", models.BooleanField(db_default=False)),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="intents",
                        to="motive_django.instance",
                    ),
                ),
            ],
            options={
                "verbose_name": "intent",
                "verbose_name_plural": "intents",
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["name", "due_at", "number"],
                        name="motive_intent_due",
                    ),
                    models.Index(
                        fields=["instance", "ordered", "number"],
                        name="motive_intent_instance",
                        condition=models.Q(("instance__isnull", False)),
                    ),
                    models.Index(
                        condition=models.Q(("troubled", True)),
                        fields=["instance", "exhausted"],
                        name="motive_intent_troubled",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="StoredFile",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("path", models.TextField()),
                ("due_at", models.DateTimeField()),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="files",
                        to="motive_django.instance",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["instance", "due_at"], name="motive_file_holder")],
            },
        ),
        migrations.RunPython(compress_with_lz4, migrations.RunPython.noop),
    ]
