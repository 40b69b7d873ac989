from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("motive_django", "0006_operators")]

    operations = [migrations.AddField(model_name="instance", name="notes", field=models.TextField(null=True))]
