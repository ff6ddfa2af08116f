import csv
from decimal import Decimal, InvalidOperation

from skillcell.skill import Result, SkillError


def run(args: dict) -> Result:
    try:
        with open("invoice.csv", newline="", encoding="utf-8-sig") as file:
            total = sum((Decimal(row["amount"] or "") for row in csv.DictReader(file)), Decimal(0))
    except (FileNotFoundError, KeyError, InvalidOperation, UnicodeDecodeError) as error:
        hint = "Send invoice.csv in UTF-8, with a number in each row's `amount`."
        raise SkillError("The invoice cannot be read.", hint=hint, no_effect=True) from error
    matches = total == Decimal(args["expected"])
    verdict = "as expected" if matches else f"not the expected {args['expected']}"
    return Result({"sum": total, "matches": matches}, summary=f"The invoice's lines come to {total}, {verdict}.")
