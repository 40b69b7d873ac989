"""Two people, with three tabs between them, do anything in any order on a network that comes and goes.

After each action, "Saved" must mean that the server holds what the page shows, and every charge must follow a click on
a page that showed that content. SESSIONS=40 runs more seeds, and SESSIONS=7:8 the eighth alone.
"""

import os
import random
from contextlib import suppress
from itertools import count

import pytest
from django.contrib.sessions.backends.db import SessionStore
from playwright.sync_api import Error

from motive_django import SYSTEM, Actor, services, visitors
from tests.browser import charts, site
from tests.browser.charts import Contest
from tests.browser.conftest import go
from tests.support.servers import wait_until

pytestmark = pytest.mark.once
SEEDS = range(*map(int, os.environ.get("SESSIONS", "2").split(":")))
ACTIONS = 30
FIELDS = ("name", "city")

# Each runs in one piece, so that a page cannot change between what the person sees and what they do.
LOOK = """() => {
    const terms = Array.from(document.querySelectorAll("dt"));
    const answer = (label) => terms.find((one) => one.textContent === label)?.nextElementSibling.textContent;
    const value = (name, label) => document.querySelector(`[name=details-${name}]`)?.value ?? answer(label);
    const scans = Array.from(document.querySelectorAll("a[href*='?file=']"), (link) => link.textContent);
    return {
        status: document.querySelector("[data-motive-status]")?.dataset.motiveStatus,
        hasProblem: document.querySelector("[data-motive-problem]")?.hidden === false,
        content: { name: value("name", "Name"), city: value("city", "City"), scans },
    };
}"""
FIND = """const hasStarted = document.querySelector("[data-motive-status]")?.dataset.motiveStatus;
    const isUsable = (one) => hasStarted && one.checkVisibility() && !one.inert && one.ariaDisabled !== "true";
    const find = (selector) => Array.from(document.querySelectorAll(selector)).find(isUsable);"""
PRESS = f"""(selector) => {{
    {FIND}
    const [button, seen] = [find(selector), ({LOOK})()];
    button?.click();
    return button && {{ ...seen, file: button.parentElement.querySelector("a")?.textContent }};
}}"""
ENTER = f"""([name, text]) => {{
    {FIND}
    const [input, chosen] = [find(`[name=details-${{name}}]`), new DataTransfer()];
    chosen.items.add(new File([text], text));
    if (input) Object.assign(input, name === "scans" ? {{ files: chosen.files }} : {{ value: text }});
    for (const type of ["input", "change"]) input?.dispatchEvent(new Event(type, {{ bubbles: true }}));
    return Boolean(input);
}}"""


def content_of(context):
    return {name: context["details"].get(name, "") for name in FIELDS} | {
        "scans": [f["name"] for f in context["scans"]]
    }


class Tab:
    def __init__(self, person, url):
        self.person, self.url, self.page = person, url, person.open(url)
        self.chosen, self.removed, self.clicks = set(), set(), []  # files that it owes the server, and clicks on Pay

    def run(self, script, argument=None):
        with suppress(Error):  # the page is being replaced
            return self.page.evaluate(script, argument)

    def look(self):
        return self.run(LOOK) or {"status": None, "hasProblem": False}

    def load(self, *, in_a_new_tab=False):
        """Browsers do not keep chosen files. A payment that has not got through ends with its page."""
        self.chosen.clear(), self.removed.clear()
        is_cut_off = site.faults.get(self.person.name) in ("down", "mute")
        if in_a_new_tab:
            self.person.leave(self.page)
            self.page = self.person.window.new_page()
        go(self.page, self.url)
        if is_cut_off:
            self.clicks.clear()


class Session:
    def __init__(self, seed, person, alice, bob):
        self.random, self.numbers, self.log, self.checked = random.Random(seed), count(), [], 0
        self.users = {person(None if seed % 2 else alice): alice, person(bob): bob}
        hers, his = self.users
        self.typed = {hers: {}, his: {}}  # the last text of each person in each field
        self.visitor = hers if seed % 2 else None
        if self.visitor:
            (session := SessionStore()).update({visitors.SESSION_KEY: "visitor:her"})
            session.create()
            hers.set_cookie("sessionid", session.session_key)
        services.start(Contest, "one", actor=SYSTEM, owner=Actor("visitor:her") if self.visitor else alice)
        self.tabs = [Tab(who, "/contests/one/") for who in (hers, hers, his)]

    def act(self):
        weights = {
            self.type: 8, self.choose_file: 3, self.remove_file: 1, self.turn: 2, self.answer: 2, self.reload: 2,
            self.reopen: 1, self.cut: 2, self.reconnect: 3, self.expire: 1, self.log_in: 2, self.pay_in_vain: 2,
        }  # fmt: skip
        [action] = self.random.choices(list(weights), weights.values())
        self.do(action, self.random.choice(self.tabs))

    def do(self, action, tab, *more):
        self.log.append(f"{action.__name__} in tab {self.tabs.index(tab)}")
        action(tab, *more)
        self.check()

    def type(self, tab):
        name, text = self.random.choice(FIELDS), f"text-{next(self.numbers)}"
        if tab.run(ENTER, [name, text]):
            self.typed[tab.person][name] = text

    def choose_file(self, tab):
        for name in [f"{next(self.numbers)}.txt" for _ in range(self.random.choice([1, 2]))]:
            if tab.run(ENTER, ["scans", name]):
                tab.chosen.add(name)

    def remove_file(self, tab):
        if seen := tab.run(PRESS, "[name=detach]"):
            tab.removed.add(seen["file"])

    def turn(self, tab):
        tab.run(PRESS, ".motive-buttons :is([value=Next], [value=Back], [name=done])")

    def answer(self, tab):
        tab.run(PRESS, "[data-motive-news] button")
        keep = self.random.choice(["mine", "theirs"])
        if tab.run(PRESS, f"[data-motive-conflicts] [value={keep}]") and keep == "theirs":
            self.typed[tab.person].clear()

    def reload(self, tab):
        tab.load()

    def reopen(self, tab):
        tab.load(in_a_new_tab=True)

    def cut(self, tab):
        tab.person.network(self.random.choice(["down", "mute", "deaf"]))

    def reconnect(self, tab):
        tab.person.network(None)
        for own in self.tabs_of(tab.person):
            own.run("dispatchEvent(new Event('online'))")

    def expire(self, tab):
        if tab.person is not self.visitor:  # a visitor's draft would be lost for good
            SessionStore().delete(tab.person.cookie("sessionid"))

    def log_in(self, tab):
        tab.person.log_in(self.users[tab.person])
        self.visitor = None if tab.person is self.visitor else self.visitor
        for own in self.tabs_of(tab.person):
            if "/login/" in own.page.url:
                own.load()

    def pay_in_vain(self, tab):
        fault = site.faults.get(tab.person.name)
        self.pay(tab, "down")
        tab.person.network(fault)

    def pay(self, tab, fault):
        """A click counts unless the page could send nothing, or has said that it was refused."""
        tab.person.network(fault)
        if seen := tab.run(PRESS, ".motive-buttons [value=Pay]"):
            tab.clicks += [] if fault == "down" else [seen["content"]]
            wait_until(
                lambda: charts.charges or (now := tab.look())["hasProblem"] or now["status"] not in ("saving", None)
            )
            if tab.look()["hasProblem"] and not charts.charges:
                tab.clicks.clear()

    def settle(self, _tab):
        """With the network up and everyone logged in, all pages come to show exactly what the server holds."""

        def is_settled():
            for tab in self.tabs:
                status = tab.look()["status"]
                # Django's answer to a request that was under way during a login replaces the login's cookie.
                lost_login = status == "gone" and tab.person is not self.visitor
                if status == "signed-out" or lost_login or "/login/" in tab.page.url:
                    self.log_in(tab)
                if status in ("signed-out", "offline", "gone") or site.faults.get(tab.person.name):
                    self.reconnect(tab)
                tab.run(PRESS, "[data-motive-news] button")
                if tab.run(PRESS, f"[data-motive-conflicts] [value={'theirs' if charts.charges else 'mine'}]"):
                    self.typed[tab.person].clear()
            self.log[-1:] = [f"settle, with {(seen := [tab.look() for tab in self.tabs])} and {self.stored()}"]
            return all(one["status"] == "saved" and one["content"] == self.stored() for one in seen)

        wait_until(is_settled, 90, "the pages to agree with the server")

    def finish(self):
        """One person pays, perhaps just after the other has changed something, and perhaps leaves."""
        payer, other = self.random.sample(self.tabs, 2)
        self.do(self.settle, payer)
        if (now := services.load(Contest, "one", actor=SYSTEM)).state == ("Writing",):
            services.advance(Contest, "one", charts.Next(), actor=SYSTEM, token=now.token)
        payer.load()
        go(other.page, f"{other.url}?page=Writing")
        self.do(self.settle, payer)
        if self.random.random() < 0.5:
            self.do(self.type, other)
            wait_until(lambda: other.look()["status"] == "saved")
        self.do(self.pay, payer, self.random.choice([None, "down", "mute", "deaf"]))
        if self.random.random() < 0.5:
            self.do(self.reopen, payer)
        while self.do(self.settle, payer) or not charts.charges:
            self.do(self.pay, payer, None)

    def check(self):
        for call in charts.charges[self.checked :]:
            assert content_of(call.context.model_dump()) in [click for tab in self.tabs for click in tab.clicks], (
                "charged with no click"
            )
            self.checked += 1
        assert self.checked <= 1
        looks = {tab: tab.look() for tab in self.tabs}
        held = [content_of(context) for context in list(site.contexts) if "scans" in context]
        for tab, seen in looks.items():
            if seen["status"] == "saved":
                # A colleague's change may not have arrived yet, so it is enough that the server has held it.
                for name in FIELDS:
                    assert seen["content"][name] in [one[name] for one in held], (
                        "Saved, with text that the server lacks"
                    )
                assert seen["hasProblem"] or tab.chosen <= {name for one in held for name in one["scans"]}, (
                    "Saved, without a file"
                )
                assert seen["hasProblem"] or tab.removed.isdisjoint(held[-1]["scans"]), "Saved, with a removed file"
                tab.chosen.clear(), tab.removed.clear()
        for person, typed in self.typed.items():
            if all(looks[tab]["status"] == "saved" for tab in self.tabs_of(person)):
                for name, text in typed.items():
                    assert text in [one[name] for one in held], "Saved, but typed text was lost"

    def stored(self):
        return content_of(services.load(Contest, "one", actor=SYSTEM).context.model_dump())

    def tabs_of(self, person):
        return [tab for tab in self.tabs if tab.person is person]


@pytest.mark.parametrize("seed", SEEDS)
def test_saved_means_saved_and_every_charge_follows_a_click(seed, person, alice, bob):
    session = Session(seed, person, alice, bob)
    try:
        for _ in range(ACTIONS):
            session.act()
        session.finish()
    finally:
        print(*session.log, sep="\n")
    assert session.checked == 1
