"""The process in which the clients run."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from tests.chaos.accomplices import ACCOMPLICES
from tests.chaos.clients import CLIENTS, Client, start_tallies, stopping


def main(seed, rate):
    signal.signal(signal.SIGTERM, lambda *args: stopping.append(True))
    start_tallies()
    connection.close()
    clients = [Client(number, seed, CLIENTS / rate) for number in range(CLIENTS)]
    clients += [accomplice(seed) for accomplice in ACCOMPLICES]
    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(client.run) for client in clients]
        print("The clients are running.")
        while not stopping and not any(client.done() for client in running):
            time.sleep(0.1)
        stopping.append(True)
    for client in running:
        client.result()
