"""When a guest is erased while their drafts are handed over, each draft meets one fate, and the report is true."""


def races(seen):
    for race in seen.races:
        owners = {id: seen.heads[id].owner for id in race["drafts"] if id in seen.heads}
        moved, given = set(race["moved"]), {id for id, owner in owners.items() if owner == race["heir"]}
        yield from (("draft both handed over and erased", id) for id in moved - owners.keys())
        yield from (("hand-over and its report disagree", id) for id in given ^ (moved & owners.keys()))
        if race["is_erased"]:
            yield from (("draft outlived its owner's erasure", id) for id in owners.keys() - given)


RULES = (races,)
