"""A local stand-in for Stripe's PaymentIntents, with the idempotency rules that Stripe documents for its v1 API."""

import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

import requests
import stripe

from tests.support.servers import HOST

STATUS_OF_CARD = {
    "good": "succeeded",
    "declined": "requires_payment_method",
    "3d-secure": "requires_action",
    "bank-debit": "processing",
}


def error(status, type="invalid_request_error", message="A message for developers.", code=None):
    return status, {"error": {"type": type, "message": message, "code": code}}


class StandIn(HTTPServer):
    """Each request to create a payment meets the next of `faults`, if there is one.

    A number        is answered before the key is looked at, and is not stored.
    "request lost"  closes the connection, and does nothing.
    "answer lost"   does the work, and closes the connection.
    "500 before"    stores a 500 for the key, with no payment.
    "500 after"     stores a 500 for the key, having made the payment.
    """

    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.faults = []
        self.keys = []  # of each request to create a payment
        self.stored = {}  # the parameters and the answer for each key
        self.payments = []
        self.events = []  # that no webhook has been given yet
        self.search_lags = False

    def charges(self):
        return [payment for payment in self.payments if payment["status"] == "succeeded"]

    def create(self, key, parameters):
        self.keys.append(key)
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, int):
            return error(fault)
        if fault == "request lost":
            return None
        if key not in self.stored:
            answer = None if fault == "500 before" else self.pay(parameters)
            self.stored[key] = parameters, error(500, "api_error") if fault in ("500 before", "500 after") else answer
        first_parameters, answer = self.stored[key]
        if parameters != first_parameters:
            return error(400, "idempotency_error")
        return None if fault == "answer lost" else answer

    def pay(self, parameters):
        card = parameters["payment_method"]
        payment = {
            "object": "payment_intent",
            "id": f"pi_{len(self.payments) + 1}",
            "amount": int(parameters["amount"]),
            "status": STATUS_OF_CARD[card] if parameters.get("confirm") == "true" else "requires_confirmation",
            "metadata": {name[9:-1]: value for name, value in parameters.items() if name.startswith("metadata[")},
        }
        self.payments.append(payment)
        self.become(payment, payment["status"])
        return error(402, "card_error", "Your card was declined.") if card == "declined" else (200, dict(payment))

    def become(self, payment, status):
        payment["status"] = status
        kind = "payment_failed" if status == "requires_payment_method" else status
        event = {"object": "event", "id": f"evt_{uuid4().hex}", "type": f"payment_intent.{kind}"}
        self.events.append(event | {"data": {"object": dict(payment)}})

    def cancel(self, id):
        [payment] = [payment for payment in self.payments if payment["id"] == id]
        if not payment["status"].startswith("requires_"):
            return error(400, code="payment_intent_unexpected_state")
        self.become(payment, "canceled")
        return 200, payment

    def search(self, query):
        name, value = re.fullmatch(r"metadata\['(\w+)'\]:'(.+)'", query).groups()
        found = [] if self.search_lags else [p for p in self.payments if p["metadata"].get(name) == value]
        return 200, {"object": "search_result", "data": found, "has_more": False}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if found := re.fullmatch(r"/v1/payment_intents/(\w+)/cancel", self.path):
            self.answer(*self.server.cancel(found[1]))
            return
        assert self.path == "/v1/payment_intents"
        if answer := self.server.create(self.headers["Idempotency-Key"], dict(parse_qsl(body))):
            self.answer(*answer)

    def do_GET(self):
        url = urlsplit(self.path)
        assert url.path == "/v1/payment_intents/search"
        self.answer(*self.server.search(dict(parse_qsl(url.query))["query"]))

    def answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(settings, monkeypatch):
    """Give a stand-in, and set `settings.STRIPE` to the options of a client that can reach nothing else."""
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    with StandIn() as server, requests.Session() as session:
        session.trust_env = False  # no proxy
        session.adapters.clear()  # a session refuses any URL for which it has no adapter
        session.mount(f"{server.url}/", requests.adapters.HTTPAdapter())
        settings.STRIPE = {
            "api_key": "sk_test_made_up",
            "base_addresses": dict.fromkeys(("api", "connect", "files", "meter_events"), server.url),
            "http_client": stripe.RequestsClient(session=session, timeout=30),
            "max_network_retries": 2,  # as a project may have it. The page's code must be safe even so.
        }
        thread = Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
