import pandas as pd

from skillcell.skill import Result


def run(args: dict) -> Result:
    sales = pd.DataFrame(args["sales"])
    by_month = sales.groupby(sales["date"].str[:7])["amount"].sum().round(2)
    by_region = sales.groupby("region")["amount"].sum().round(2)
    total, best = round(sales["amount"].sum(), 2), by_region.idxmax()
    return Result(
        {"total": total, "by_month": by_month.to_dict(), "by_region": by_region.to_dict(), "best_region": best},
        summary=f"Revenue is {total:.2f} over {len(by_month)} months; {best} leads with {by_region[best]:.2f}.",
    )
