from datetime import date, timedelta

from skillcell.skill import Result, SkillError

WORKING_DAYS = {"standard": 5, "express": 2}


def run(args: dict) -> Result:
    try:
        ordered = day = date.fromisoformat(args["ordered_on"])
        holidays = {date.fromisoformat(holiday) for holiday in args.get("holidays", [])}
        left = WORKING_DAYS[args["service"]]
        while left:
            day += timedelta(days=1)
            left -= day.weekday() < 5 and day not in holidays
    except (ValueError, OverflowError) as error:
        raise SkillError("A date is outside the calendar.", hint="Check the year.", no_effect=True) from error
    return Result(
        {"arrives_on": day, "calendar_days": (day - ordered).days},
        summary=f"By {args['service']} delivery the order arrives on {day:%A}, {day}.",
    )
