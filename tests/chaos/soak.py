"""With no faults and a steady load, nothing may grow but the diary and the instances."""

from statistics import median

from tests.chaos.site import usage

# Each queue, and its rows that wait. A refused message stays, with no due time, until its request id is forgotten.
TABLES = {"motive_django_outboxintent": "true", "motive_django_message": "due_at IS NOT NULL"}
# How far the last third of a run may exceed the middle third: a factor, and a margin. The first third warms up.
LIMITS = {
    "worker memory, MiB": (1.02, 1),
    "web memory, MiB": (1.02, 1),
    "worker threads": (1, 2),
    "web threads": (1, 2),
    "PostgreSQL connections": (1, 2),
    "Redis connections": (1, 2),
    "wake-ups waiting": (1.25, 20),
    "queue rows": (1.25, 100),
    "queue tables, MiB": (1.25, 1),
}


def sample(site):
    rows = " + ".join(f"(SELECT count(*) FROM {table} WHERE {waits})" for table, waits in TABLES.items())
    size = " + ".join(f"pg_total_relation_size('{table}')" for table in TABLES)
    clients = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
    [(connections, rows, size)] = site.query(f"SELECT ({clients}), {rows}, {size}")
    workers = [one for name in site.workers for one in usage(site.running[name]).values()]
    groups, broker = (workers, usage(site.running["web"]).values()), site.redis.client
    memory = [sum(one.kibibytes for one in group) / 1024 for group in groups]
    threads = [sum(one.threads for one in group) for group in groups]
    values = *memory, *threads, connections, broker.info("clients")["connected_clients"], broker.llen("celery"), rows
    return dict(zip(LIMITS, (*values, size / 2**20), strict=True))


def thirds(samples):
    """The median of each measure in each third of the run."""
    size = len(samples) // 3
    parts = samples[:size], samples[size:-size], samples[-size:]
    return {name: [median(sample[name] for sample in part) for part in parts] for name in LIMITS}


def violations(samples):
    grown = [
        (name, middle, last)
        for name, (_, middle, last) in thirds(samples).items()
        if last > middle * LIMITS[name][0] + LIMITS[name][1]
    ]
    return {"growth under a steady load": grown} if grown else {}
