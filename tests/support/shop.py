"""A sale that can get into every kind of trouble, with a gateway that counts its charges, and deploys that rename."""

from datetime import timedelta

from pydantic import create_model

import motive_django as motive
from motive_django import SYSTEM, Actor, after, on, services
from motive_django.chart import registry
from motive_django.models import EffectClaim, Instance
from tests.app.charts.families import AllIn, Truck
from tests.app.models import Parcel

PAYER = Actor("payer")


class Order(motive.Command): ...


class Pay(motive.Command):
    card: str = "visa"


class Packed(motive.Event): ...


class Thanks(motive.Intent, name="ShopThanks"): ...


class Shop:
    """Its `Checkout` state and its `note` field are the ones that a deploy can rename."""

    def __init__(self):
        self.charges, self.answers, self.broken = [], [], set()
        self.checkout, self.note = "Checkout", "note"
        motive.handler(Thanks, attempts=1)(lambda intent, delivery: self.run("handler"))
        self.deploy()

    def run(self, part):
        if part in self.broken:
            raise RuntimeError(f"The {part} is broken.")

    def deploy(self, **names):
        """Rename, with no upgrade."""
        vars(self).update(names)

        def charge(call):
            answer = self.answers.pop() if self.answers else "paid"
            if answer in ("paid", "lost"):
                self.charges.append(call.key)
            if answer == "paid":
                return {"id": call.key}
            raise motive.EffectDeclined() if answer == "declined" else TimeoutError()

        def state(*transitions, base=motive.State, **members):
            return type("State", (base,), {"transitions": list(transitions), **members})

        paying = on(Pay, "Packing").allow(lambda step: True).effect(charge)
        paying = paying.assign(lambda step: {"payment": step.receipt["id"]}).assign(lambda step: self.run("commit"))
        trucks = motive.spawn(Truck, each=lambda step: {"van": {}}, all_done=AllIn, cancel=None)
        fields = {self.note: (str, ""), "items": (int, 1), "payment": (str, ""), "secret": (str, "")}
        context = create_model("Basket", __base__=motive.Context, **fields)

        class Base(motive.Chart[context]): ...

        members = {
            "name": "sale",
            "subject": motive.Subject("app.Parcel", state_field="status"),
            "hidden": ["secret"],
            "can_view": lambda actor: True,
            "Cart": state(on(Order, self.checkout)),
            self.checkout: state(
                paying.emit(lambda step: Thanks()), after(timedelta(days=9), "Cart"), editable=["items", self.note]
            ),
            "Packing": state(on(Packed, "Shipping").assign(lambda step: self.run("action")), committed=True),
            "Shipping": state(on(AllIn, "Closed"), children=[trucks], committed=True),
            "Closed": state(base=motive.Final),
        }
        self.chart = registry.charts["sale"] = type("Sale", (Base,), members)

    def open(self, owner=SYSTEM):
        """Start a sale, and take it to the checkout."""
        id = Parcel.objects.create(status="Cart").pk
        self.ref = services.start(self.chart, id, actor=SYSTEM, owner=owner, context={self.note: "Ring twice."}).ref
        services.advance(self.chart, self.ref, Order(), actor=SYSTEM)
        return self.ref

    def pay(self, answer="paid", actor=PAYER, **options):
        """The gateway's answer may be "declined"; "lost", after it charged; or "silence", with no charge."""
        self.answers[:] = [answer]
        return services.send(self.chart, self.ref, Pay(), actor=actor, **options)

    def load(self):
        return services.load(self.chart, self.ref, actor=SYSTEM)

    def row(self):
        return Instance.objects.get(ref=self.ref)

    def claim(self):
        return EffectClaim.objects.filter(instance__ref=self.ref, spent=False).first()
