"""Answers for the grant application, and a browser with no JavaScript."""

from html.parser import HTMLParser

from django.core.files.base import ContentFile

from motive_django import services
from motive_django.forms import Next
from testproject.grants.charts import Grant

APPLICANT = {"name": "Applicant", "email": "applicant@example.org", "kind": "individual"}
PROJECT = {"title": "Pond", "summary": "Dig it.", "amount": "1200.50", "starts": "2099-05-01"}


def ready_to_pay(actor):
    draft = services.start(Grant, actor=actor, context={"applicant": APPLICANT, "project": PROJECT})
    services.attach(Grant, draft.id, "budget", ContentFile(b"spade,9", "budget.csv"), actor=actor)
    while draft.state != ("Review",):
        draft = services.advance(Grant, draft.id, Next(), actor=actor)
    return draft


class Tab(HTMLParser):
    """A page as it was loaded. `press` posts its form as a browser would, however old the page is by then."""

    def __init__(self, client, url, response=None):
        super().__init__()
        self.client, self.url, self.values, self.within = client, url, {}, None
        response = response or client.get(url)
        self.status, self.headers, self.html = response.status_code, response.headers, response.text
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        box = attrs.get("type") in ("checkbox", "radio")
        if tag == "input" and attrs["type"] != "file" and ("checked" in attrs or not box):
            self.values.setdefault(attrs["name"], []).append(attrs.get("value", "on" if box else ""))
        elif tag == "option" and "selected" in attrs:
            self.values.setdefault(self.within, []).append(attrs["value"])
        elif tag in ("textarea", "select"):
            self.within = attrs["name"]

    def handle_data(self, data):
        if self.within and self.lasttag == "textarea":
            self.values[self.within] = [data.removeprefix("\n").replace("\n", "\r\n")]
            self.within = None

    def press(self, command=None, field="", extra=None, **typed):
        data = self.values | {f"{field}-{name}": value for name, value in typed.items()} | (extra or {})
        response = self.client.post(self.url, data | ({"command": command} if command else {}), follow=True)
        return Tab(self.client, response.request["PATH_INFO"], response)

    @property
    def heading(self):
        return self.html.partition("<h1>")[2].partition("</h1>")[0]
