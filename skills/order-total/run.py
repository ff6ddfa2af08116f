from decimal import ROUND_HALF_UP, Decimal

from skillcell.skill import Result


def cents(amount: Decimal) -> Decimal:
    return amount.quantize(Decimal("0.01"), ROUND_HALF_UP)


def run(args: dict) -> Result:
    subtotal = cents(sum(Decimal(str(line["price"])) * int(line["quantity"]) for line in args["lines"]))
    discount = cents(subtotal * Decimal(str(args.get("discount_percent", 0))) / 100)
    tax = cents((subtotal - discount) * Decimal(str(args.get("tax_percent", 0))) / 100)
    total = subtotal - discount + tax
    return Result(
        {"subtotal": subtotal, "discount": discount, "tax": tax, "total": total},
        summary=f"The order comes to {total}, with {tax} of tax and {discount} off.",
        next_steps=["Offer a delivery date with delivery-date."],
    )
