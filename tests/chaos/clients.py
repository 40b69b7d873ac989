"""Impatient clients. Each logs every answer that it got to an operation, and draws no conclusion."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from itertools import count
from random import Random

from django.db import Error, connection, transaction

from motive_django import Actor, Refused, services
from testproject.gateway import exchange
from tests.chaos import journal
from tests.chaos.charts import CHARTS, work

CLIENTS = 12
TALLIES = 8  # all the clients race on these
TIMEOUT = 2  # seconds: less than a stall, so that a retry can overtake its original
RETRIED = {"lost", "internal-error", "delivery-failed", "effect-in-progress"}
HANG_EVERY = 500  # operations of the first client
# What a step of a tally emits, and how often in a thousand.
EMITTED = {
    (): 400,
    ("Plain",): 250,
    ("Awaited",): 100,
    ("Plain", "Ordered"): 98,
    ("Limited",): 80,
    ("Slow",): 50,
    ("Failing",): 20,
    ("Flaky", "Ordered"): 2,
}

stopping = []
second_clicks = ThreadPoolExecutor(2)


def over_http(customer, service, chart, id, body):
    method, path = {"start": ("POST", ""), "autosave": ("PATCH", f"{id}/")}.get(service, ("POST", f"{id}/{service}/"))
    text = json.dumps({**body, "id": id} if service == "start" else body)
    try:
        status, raw = exchange(method, f"{os.environ['SITE']}/{chart}/{path}", text, {"Customer": customer}, TIMEOUT)
        answer = json.loads(raw)
    except (OSError, HTTPException, ValueError):
        return {"code": "lost"}
    return {**answer, "code": "ok"} if status < 300 else answer


def in_python(customer, service, chart, id, body):
    options = dict(body)
    event = [getattr(work, options.pop("event"))(**options.pop("data"))] if "event" in body else []
    if "at" in options:
        options["at"] = datetime.fromisoformat(options["at"])
    try:
        result = getattr(services, service)(CHARTS[chart], id, *event, actor=Actor(customer), **options)
    except Refused as refusal:
        return {"code": refusal.code}
    except Error:
        connection.close()
        return {"code": "lost"}
    if service == "enqueue":
        return {"code": "ok"}
    return {"code": "ok", "token": result.token, "position": result.position, "replayed": result.replayed}


ROUTES = [over_http, in_python, in_python, in_python]


def rolled_back(*call):
    """The step succeeds inside a transaction of the host's, which then fails."""
    try:
        with transaction.atomic():
            in_python(*call)
            transaction.set_rollback(True)
    except Error:
        connection.close()
    return {"code": "rolled-back"}


class Client:
    def __init__(self, seed, number, rate):
        self.random = Random(f"{seed}-{number}")
        self.number, self.pause = number, CLIENTS / rate
        self.ops = (f"c{number}-{n}" for n in count())
        self.done = self.checkouts = self.hang_at = self.due = 0

    def run(self):
        # These come first, so that even a short run has families and every kind of card.
        if self.number % 3 == 0:
            self.travel()
        self.check_out()
        while not stopping:
            self.random.choices([self.add, self.check_out, self.answer_offer, self.travel], [40, 4, 2, 1])[0]()

    def call(self, op, service, chart, id, body, *, via=None):
        """One operation: with retries, now and then clicked twice at once, and now and then abandoned."""
        random, now = self.random, time.monotonic()
        time.sleep(max(self.due - now, 0))
        self.due = max(self.due, now - 1) + self.pause
        call = ("everyone" if chart == "tally" else f"customer-{self.number}", service, chart, id, body)
        twice, patience, retries = random.random() < 0.05, random.choice([1, 4, 8, 8]), Random(random.random())
        first, second = random.choices(ROUTES, k=2)
        twin = second_clicks.submit(second, *call) if twice and not via else None
        answers = [(via or first)(*call)]
        while answers[-1]["code"] in RETRIED and len(answers) < patience:
            time.sleep(0.05 * len(answers))
            answers.append(retries.choice(ROUTES)(*call))
        answers += [twin.result()] if twin else []
        accepted = [answer for answer in answers if answer["code"] == "ok"]
        journal.write(
            "operations", op=op, service=service, chart=chart, id=id, due=body.get("at"), at=time.time(),
            valid=body.get("data", {}).get("valid", True),
            answers=[answer["code"] for answer in answers],
            positions=[answer["position"] for answer in accepted if answer.get("replayed") is False],
        )  # fmt: skip
        self.done += 1
        return accepted[0] if accepted else None

    def fire(self, service, chart, id, event, data, *, via=None, **more):
        op = next(self.ops)
        body = {"event": event, "data": {"op": op, **data}, "request_id": op, **more}
        return self.call(op, service, chart, id, body, via=via)

    def add(self):
        random = self.random
        tally = f"t{random.randrange(TALLIES)}"
        intents = random.choices(list(EMITTED), EMITTED.values())[0]
        if self.number == 0 and self.done >= self.hang_at:
            self.hang_at += HANG_EVERY
            self.fire("advance", "tally", tally, "Add", {"intents": ["Hanging", "HangingAwaited"]}, via=in_python)
        data, roll = {"valid": random.random() > 0.03, "intents": intents}, random.random()
        if roll < 0.15:
            due = datetime.now(UTC) + timedelta(seconds=random.choice([-1, -1, 0.5]))
            self.fire("enqueue", "tally", tally, "Add", data, at=due.isoformat())
        else:
            self.fire("advance", "tally", tally, "Add", data, via=rolled_back if roll > 0.98 else None)

    def check_out(self):
        random, id = self.random, next(self.ops)
        chart, notes, token = ("keyed", "blind")[(self.number + self.checkouts) % 2], {}, None
        cards = ["ok", "declined", "error", "hang"]
        card = random.choices(cards, [90, 6, 3, 1])[0] if self.checkouts else cards[self.number // 2 % 4]
        self.checkouts += 1
        for _ in range(random.randint(1, 12)):
            op, how = next(self.ops), random.choices(["token", "base", "stale"], [5, 4, 1])[0] if token else "create"
            proof = {"token": {"token": token}, "base": {"base": {"notes": notes}}, "stale": {"token": "stale"}}
            body = {"context": {"notes": {**notes, op: True}}, **proof.get(how, {})}
            if saved := self.call(op, "autosave", chart, id, body):
                notes, token = body["context"]["notes"], saved["token"]
            elif how != "stale":
                return
        if self.fire("advance", chart, id, "Next", {}) and not self.fire("send", chart, id, "Pay", {"card": card}):
            # Whatever went wrong, a person tries another card.
            self.fire("send", chart, id, "Pay", {"card": "ok"})

    def answer_offer(self):
        op, seconds = next(self.ops), self.random.choice([0.02, 0.1, 1.5])
        accepts = self.random.random() < 0.6
        if self.call(op, "start", "offer", op, {"context": {"seconds": seconds}, "request_id": op}) and accepts:
            self.fire("advance", "offer", op, "Accept", {})

    def travel(self):
        random, op, cancels = self.random, next(self.ops), self.random.random() < 0.4
        cards = random.choices(["ok", "declined", "error", "hang"], [80, 12, 6, 2], k=random.randint(0, 3))
        legs = [{"card": card, "stays": cancels and random.random() < 0.5} for card in cards]
        started = self.call(op, "start", "trip", op, {"context": {"legs": legs}, "request_id": op})
        if started and self.fire("advance", "trip", op, "Next", {}) and cancels:
            for _ in range(random.randrange(8)):  # the cancel meets the legs at different points
                self.add()
            self.fire("advance", "trip", op, "Cancel", {})


def main(seed, rate):
    signal.signal(signal.SIGTERM, lambda *args: stopping.append(True))
    for number in range(TALLIES):
        services.start(work.Tally, f"t{number}", actor=Actor("everyone"))
    connection.close()
    with ThreadPoolExecutor(CLIENTS) as pool:
        running = [pool.submit(Client(seed, number, rate).run) for number in range(CLIENTS)]
        print("The clients are running.")
        while not stopping and not any(client.done() for client in running):
            time.sleep(0.1)
        stopping.append(True)
    for client in running:
        client.result()
