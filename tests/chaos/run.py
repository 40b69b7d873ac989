"""One run: load and faults until the targets are met, then quiet until the work is done, then the verdict."""

import signal
import time
from bisect import bisect
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random
from statistics import median
from threading import Event

from tests.chaos import checker, soak, waits
from tests.chaos.faults import MENU, schedule

FAULT_GAP = 0.65  # seconds, on average
RATE, SOAK_RATE = 400, 150  # operations a second, at most
SAMPLES = 30


@dataclass
class Plan:
    seed: int
    seconds: float
    faults: int
    operations: int
    deadline: float = 1800
    soak: bool = False
    patience: float = 180  # seconds for the queues to empty, once the load has ended


class Run:
    def __init__(self, site, plan, menu=MENU):
        self.site, self.plan, self.menu = site, plan, {} if plan.soak else menu
        self.healed = []  # each fault's kind, and when it was over
        self.samples = []
        self.operations = 0

    def perform(self):
        self.site.start("web", *self.site.workers)
        ended = Event()
        with ThreadPoolExecutor(1) as pool:
            watcher = pool.submit(waits.watch, self.site, ended)
            try:
                self._load_and_settle()
            finally:
                ended.set()
        watcher.result()
        return self._judge()

    def _load_and_settle(self):
        site, plan = self.site, self.plan
        (site.folder / "operations.jsonl").touch()
        code = f"from tests.chaos.clients import main; main({plan.seed}, {SOAK_RATE if plan.soak else RATE})"
        clients = site.launchers["other"].script(code).wait_for("The clients are running.")
        self.began = time.monotonic()
        self._torment(clients)
        clients.signal(signal.SIGTERM)
        clients.wait()
        quiet = time.monotonic()
        self.seconds = quiet - self.began
        while site.query(checker.UNFINISHED) and time.monotonic() < quiet + plan.patience:
            site.supervise()
            time.sleep(0.2)
        self.settling = time.monotonic() - quiet

    def _torment(self, clients):
        plan, random, pending = self.plan, Random(self.plan.seed), []
        kinds = schedule(self.menu, random)
        with ThreadPoolExecutor(16) as pool, (self.site.folder / "operations.jsonl").open("rb") as log:
            while clients.popen.poll() is None and (elapsed := time.monotonic() - self.began) < plan.deadline:
                self.operations += log.read().count(b"\n")
                if elapsed >= plan.seconds and not self._shortfall():
                    break
                pending.append(pool.submit(self.site.supervise))
                if kind := next(kinds, None):
                    pending.append(pool.submit(self._inflict, kind, Random(random.random())))
                if plan.soak and len(self.samples) <= SAMPLES * elapsed / plan.seconds:
                    self.samples.append(soak.sample(self.site))
                time.sleep(random.uniform(0, 2 * FAULT_GAP))
        for fault in pending:
            fault.result()

    def _inflict(self, kind, random):
        if self.menu[kind][1](self.site, random):
            self.healed.append((kind, time.time()))

    def _shortfall(self):
        targets = ("faults", len(self.healed), self.plan.faults), ("operations", self.operations, self.plan.operations)
        return [f"{done} of {least} {what}" for what, done, least in targets if done < least]

    def _judge(self):
        site = self.site
        charges = [charge for gateway in site.gateways.values() for charge in gateway.charges()]
        self.seen = checker.Evidence(site.url, site.folder, charges)
        found = checker.violations(self.seen) | (soak.violations(self.samples) if self.plan.soak else {})
        if dead := [process.log for process in site.deaths]:
            found["died by itself"] = dead
        return found | ({"out of time": self._shortfall()} if self._shortfall() else {})

    def figures(self):
        seen = self.seen
        accepted = sorted(operation["at"] for operation in seen.operations if "ok" in operation["answers"])
        restarts = [at for kind, at in self.healed if kind == "crash PostgreSQL" and accepted and at < accepted[-1]]
        delays = [seen.deliveries[key][0]["at"] - at for key, at in seen.intents.items() if key in seen.deliveries]
        figures = {
            "Run": {"seed": self.plan.seed, "seconds": round(self.seconds)},
            "Faults": counted(kind for kind, _ in self.healed),
            "Operations": counted(operation["service"] for operation in seen.operations),
            "Answers": counted(answer for operation in seen.operations for answer in operation["answers"]),
            "Attempts by worker": counted(attempt["worker"] for attempt in seen.attempts),
            "Attempts by intent": counted(attempt["name"] for attempt in seen.attempts),
            "Outcome": {
                "steps": sum(map(len, seen.diaries.values())),
                "intents": len(seen.intents),
                "repeated deliveries": sum(len(arrivals) - 1 for arrivals in seen.deliveries.values()),
                "failures after the lease had ended": sum(one.get("lease_ended", 0) for one in seen.attempts),
                "charges": len(seen.charges),
                "charges by timers": sum(seen.heads[one["reference"]].chart == "leg" for one in seen.charges),
                "children": sum(bool(head.parent) for head in seen.heads.values()),
                "told events": sum(row.event == "Report" for rows in seen.diaries.values() for row in rows),
                "drafts parked for an operator": sum(bool(head.parked) for head in seen.heads.values()),
            },
            "Seconds to recover": {
                "PostgreSQL back, to the next write": spread(accepted[bisect(accepted, at)] - at for at in restarts),
                "commit, to first delivery": spread(delays),
                "longest wait with a worker able": f"{max(seen.waits.values(), default=0):.1f}",
                "end of load, to empty queues": f"{self.settling:.1f}",
            },
        }
        if self.samples:
            thirds = soak.thirds(self.samples).items()
            figures["Median in each third"] = {name: "  ".join(f"{v:.1f}" for v in values) for name, values in thirds}
        return figures


def counted(items):
    counts = Counter(items)
    return {"in all": counts.total(), **dict(counts.most_common())}


def spread(seconds):
    if not (ordered := sorted(seconds)):
        return "none"
    return f"median {median(ordered):.2f}, 99% {ordered[len(ordered) * 99 // 100]:.2f}, worst {ordered[-1]:.2f}"
