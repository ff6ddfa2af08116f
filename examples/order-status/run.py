import json
import os
from urllib.request import Request, urlopen

from skillcell.skill import Result

API = "https://localhost:8443"


def run(args: dict) -> Result:
    headers = {"Authorization": f"Bearer {os.environ['SHOP_KEY']}"}
    with urlopen(Request(f"{API}/private?order={args['order_id']}", headers=headers), timeout=10) as answer:
        status = json.load(answer)["status"]
    return Result({"status": status}, summary=f"Order {args['order_id']} is {status}.")
