"""A real SMTP server, to which Django's mail goes."""

from collections import defaultdict
from contextlib import contextmanager
from email import message_from_bytes, policy

import django
from aiosmtpd.controller import Controller

from tests.support.servers import HOST, free_port

SMTP_BACKEND = "django.core.mail.backends.smtp.EmailBackend"


def addresses(*names):
    return [f"{name}@example.com" for name in names]


class Mailboxes:
    """An aiosmtpd handler. A recipient's name says how it fails: `unknown` always, and the others once."""

    def __init__(self):
        self.received = defaultdict(list)
        self.faults = set(addresses("busy", "cut-before-data", "cut-after-data"))

    def fails(self, name, recipients):
        struck = self.faults & set(addresses(name)) & set(recipients)
        self.faults -= struck
        return bool(struck)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("unknown@"):
            return "550 No such user"
        if self.fails("busy", [address]):
            return "450 Try again later"
        if self.fails("cut-before-data", [address]):
            server.transport.abort()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = message_from_bytes(envelope.content, policy=policy.default)
        for address in envelope.rcpt_tos:
            self.received[address.partition("@")[0]].append(message)
        if self.fails("cut-after-data", envelope.rcpt_tos):
            server.transport.abort()
        return "250 OK"

    @property
    def message_ids(self):
        return {name: [message["Message-ID"] for message in own] for name, own in self.received.items()}

    def counts(self):
        return {name: len(own) for name, own in self.received.items()}


@contextmanager
def serving(settings):
    server = Controller(Mailboxes(), hostname=HOST, port=free_port(), server_hostname="localhost", ready_timeout=30)
    if django.VERSION >= (6, 1):
        options = {"host": HOST, "port": server.port, "timeout": 30}
        settings.MAILERS = {"default": {"BACKEND": SMTP_BACKEND, "OPTIONS": options}}
    else:
        settings.EMAIL_BACKEND, settings.EMAIL_TIMEOUT = SMTP_BACKEND, 30
        settings.EMAIL_HOST, settings.EMAIL_PORT = HOST, server.port
    server.start()
    try:
        yield server.handler
    finally:
        server.stop()
