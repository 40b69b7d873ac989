from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0002_order_lines"),
    ]

    operations = [
        migrations.AddField(
            model_name="order",
            name="nonce",
            field=models.UUIDField(editable=False, null=True, unique=True),
        ),
    ]
