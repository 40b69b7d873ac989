"""The functions for the settings ROLES and MEMBERS. A role is "org:31", or a team in it such as "org:31:finance"."""

from django.db.models import Q
from django.utils import timezone

from motive_django import Role
from testproject.vendors.models import Membership


def tenant_of(organisation_id):
    return Role(f"org:{organisation_id}")


def organisation_of(tenant):
    return int(tenant.key.removeprefix("org:"))


def team_of(tenant, team):
    return Role(f"{tenant.key}:{team}")


def memberships():
    return Membership.objects.filter(Q(until=None) | Q(until__gt=timezone.now()))


def roles(actor):
    for organisation_id, team in memberships().filter(user=actor.user).values_list("organisation_id", "team"):
        yield tenant_of(organisation_id)
        if team:
            yield team_of(tenant_of(organisation_id), team)


def members(role):
    _, organisation_id, *team = role.key.split(":")
    found = memberships().filter(organisation=organisation_id).select_related("user")
    return [membership.user for membership in (found.filter(team=team[0]) if team else found)]
