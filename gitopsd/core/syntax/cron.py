"""Crontab schedules in a time zone."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

_DAY = 86400


def check_schedule(text: str) -> str:
    if len(text.split()) != 5:
        raise ValueError("a schedule has five fields, like '0 17 * * 5': minute, hour, day, month and weekday")
    try:
        CronSim(text, datetime(2000, 1, 1))
    except CronSimError as error:
        raise ValueError(f"this is not a crontab schedule: {str(error).lower()}") from None
    return text


def check_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("unknown time zone; write it like Europe/Berlin") from None
    return name


def times_after(schedule: str, time_zone: str, moment: float) -> Iterator[float]:
    """Yields the schedule's times after `moment`.

    As in cron, a time that the clocks skip comes right after the jump, and one that they repeat comes once.
    """
    zone = ZoneInfo(time_zone)
    start = datetime.fromtimestamp(moment, zone)
    # Around a change of the clocks a local time does not say which side it is on, so begin well before it.
    if start.utcoffset() != datetime.fromtimestamp(moment - _DAY / 8, zone).utcoffset():
        start = datetime.fromtimestamp(moment - _DAY / 4, zone)
    return (time for time in map(datetime.timestamp, CronSim(schedule, start)) if time > moment)
