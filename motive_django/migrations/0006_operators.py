import django.db.models.functions.text
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("motive_django", "0005_teams"),
    ]

    operations = [
        migrations.AddField(
            model_name="scanner",
            name="read_cursor",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="scanner",
            name="read_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddIndex(
            model_name="effectclaim",
            index=models.Index(
                condition=models.Q(("spent", True)), fields=["effect", "created_at"], name="motive_claim_receipts"
            ),
        ),
        migrations.AddIndex(
            model_name="instance",
            index=models.Index(
                django.db.models.functions.text.Lower("title"),
                condition=models.Q(("title__isnull", False)),
                name="motive_instance_title",
            ),
        ),
    ]
