"""Logs that many processes append to, outside the database. A line is one write, so a kill cannot tear it."""

import json
import os
from functools import cache
from pathlib import Path


@cache
def folder():
    return Path(os.environ["CHAOS_FOLDER"])


def write(log, into=None, /, **fields):
    with ((into or folder()) / f"{log}.jsonl").open("ab", buffering=0) as file:
        file.write(json.dumps(fields).encode() + b"\n")


def read(folder, log):
    path = folder / f"{log}.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
