from decimal import Decimal

from django.contrib.auth.models import Group, User

from motive_django import services
from testproject.expenses.charts import ApproveAsManager, Expense, Submit

ROLES = {
    "employee": [],
    "manager": ["Managers"],
    "deputy": ["Managers"],
    "accountant": ["Finance"],
    "director": ["Directors"],
}


def populate():
    users = {}
    for role, groups in ROLES.items():
        users[role] = User.objects.get_or_create(username=role, defaults={"email": f"{role}@example.com"})[0]
        users[role].groups.add(*(Group.objects.get_or_create(name=name)[0] for name in groups))
    for purpose, amount in [("Train to the trade fair", "84.50"), ("A second monitor", "219.00")]:
        id = services.start(Expense, actor=users["employee"]).id
        submit = Submit(purpose=purpose, amount=Decimal(amount), manager=users["manager"].pk)
        services.advance(Expense, id, submit, actor=users["employee"])
    services.advance(Expense, id, ApproveAsManager(), actor=users["manager"])
