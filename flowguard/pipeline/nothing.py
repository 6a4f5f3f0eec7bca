"""Why a scan has no flow to judge."""

from flowguard.pipeline.period import Period
from flowguard.readers.inputs import InputReport

SHOWN_ERRORS = 5


def why_nothing(reports: list[InputReport], period: Period) -> str:
    if not reports:
        return "there is nothing to read yet: no input holds a whole record"
    if period.is_limited and (read := sum(report.flows for report in reports)):
        return f"nothing was examined: none of the {read:,} flows that were read starts {period}"
    causes = [f"{report.path}: {report.error or 'it holds no flows'}" for report in reports]
    if len(causes) == 1:
        return causes[0]
    more = f"; and {len(causes) - SHOWN_ERRORS:,} more" if len(causes) > SHOWN_ERRORS else ""
    return f"none of the {len(causes):,} inputs can be scanned. {'; '.join(causes[:SHOWN_ERRORS])}{more}"
