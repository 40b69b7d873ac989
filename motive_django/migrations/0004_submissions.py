"""The columns and tables of release 0.3. No table is rewritten for them."""

from importlib import import_module

from django.db import migrations, models

# It locks the tables that are altered here too, and waits only briefly each time.
lock_tables = import_module("motive_django.migrations.0002_columns_and_tables").lock_tables

OUTBOX_KINDS = [(kind, kind.title()) for kind in ("intent", "activity", "told", "news", "effect", "recovery")]
PARTICIPANT_KINDS = [
    (kind, kind.title()) for kind in ("editor", "viewer", "author", "excluded", "answered", "suspended", "merged")
]


class Migration(migrations.Migration):
    dependencies = [("motive_django", "0003_indexes")]

    operations = [
        migrations.CreateModel(
            "SubmissionEntry",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "instance_id", "number", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "instance",
                    models.ForeignKey("motive_django.instance", models.CASCADE, related_name="+", db_index=False),
                ),
                ("number", models.IntegerField()),
                ("position", models.BigIntegerField()),
                ("at", models.DateTimeField()),
                ("actor", models.TextField()),
                ("content", models.TextField()),
                ("reconstructed", models.BooleanField()),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            "CommentEntry",
            fields=[
                ("number", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "instance",
                    models.ForeignKey("motive_django.instance", models.CASCADE, related_name="+", db_index=False),
                ),
                ("key", models.TextField()),
                ("at", models.DateTimeField()),
                ("author", models.TextField()),
                ("content", models.TextField()),
                ("audience", models.TextField(null=True)),
                ("request_id", models.TextField(null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["instance", "number"], name="motive_comment_order"),
                    models.Index(fields=["author", "instance"], name="motive_comment_author"),
                ],
            },
        ),
        migrations.RunPython(lock_tables, migrations.RunPython.noop),
        migrations.AddField("instance", "checks", models.TextField(null=True)),
        migrations.AddField("instance", "submitted", models.IntegerField(null=True)),
        migrations.AddField("instance", "link_renewals", models.IntegerField(null=True)),
        migrations.AddField("instance", "pruned_position", models.BigIntegerField(null=True)),
        migrations.AddField("outboxintent", "kind", models.TextField(choices=OUTBOX_KINDS, null=True)),
        migrations.AlterField("participant", "kind", models.TextField(choices=PARTICIPANT_KINDS)),
        migrations.AddField("storedfile", "submitted", models.BooleanField(null=True)),
    ]
