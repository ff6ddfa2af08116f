import argparse
import csv
from datetime import date
from decimal import Decimal

parser = argparse.ArgumentParser()
parser.add_argument("--total", type=Decimal, required=True)
parser.add_argument("--tax", type=Decimal, required=True)
parser.add_argument("--due", type=date.fromisoformat, required=True)
given = parser.parse_args()

with open("invoice.csv", "w", newline="") as file:
    rows = [("goods", given.total - given.tax, given.due), ("tax", given.tax, given.due)]
    csv.writer(file).writerows([("item", "amount", "due"), *rows])
print(f"{given.total} is due on {given.due}.")
