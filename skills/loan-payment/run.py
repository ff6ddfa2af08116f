import math

from pydantic import BaseModel, Field

from skillcell.skill import Result


class Loan(BaseModel):
    principal: float = Field(gt=0, le=1e12)
    annual_rate_percent: float = Field(ge=0, le=100)
    months: int = Field(ge=1, le=600)


class Plan(BaseModel):
    monthly_payment: float
    total_interest: float


def run(args: Loan) -> Result[Plan]:
    rate = args.annual_rate_percent / 1200
    repaid_share = -math.expm1(-args.months * math.log1p(rate))
    payment = args.principal * (rate / repaid_share if repaid_share else 1 / args.months)
    plan = Plan(monthly_payment=round(payment, 2), total_interest=round(payment * args.months - args.principal, 2))
    summary = (
        f"{args.months} monthly payments of {plan.monthly_payment:.2f} cost {plan.total_interest:.2f} in interest."
    )
    return Result(plan, summary=summary)
