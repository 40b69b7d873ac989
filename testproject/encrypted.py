"""A second store, which encrypts contexts at rest.

MOTIVE = {"SNAPSHOT_STORE": "testproject.encrypted.EncryptedStore"}
"""

from base64 import urlsafe_b64encode

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.utils.crypto import salted_hmac

from motive_django.stores import DjangoSnapshotStore


class EncryptedStore(DjangoSnapshotStore):
    """Writes under SECRET_KEY, and also reads what was written under SECRET_KEY_FALLBACKS."""

    def __init__(self):
        secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
        keys = (salted_hmac("contexts", "key", secret, algorithm="sha256").digest() for secret in secrets)
        self.fernet = MultiFernet([Fernet(urlsafe_b64encode(key)) for key in keys])

    def seal(self, text):
        return self.fernet.encrypt(text.encode()).decode()

    def unseal(self, sealed):
        try:
            return self.fernet.decrypt(sealed.encode()).decode()
        except InvalidToken as error:
            raise ValueError("None of the keys opens this context.") from error
