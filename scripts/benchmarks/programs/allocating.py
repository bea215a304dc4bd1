"""Parses and prints JSON, as many times as its input says, and prints the seconds taken."""

import json
import time

rounds = int(input())
text = json.dumps([{"id": n, "name": f"row {n}", "tags": ["a", "bc"] * 3} for n in range(2000)])
start = time.monotonic()
for _ in range(rounds):
    json.dumps(json.loads(text))
print("seconds", time.monotonic() - start)
