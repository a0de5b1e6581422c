"""`python -m bench.publish`: rewrite the tables and the chart of docs/performance.md from the records."""

import re
from pathlib import Path

from . import record, tables

ROOT = Path(__file__).parents[1]
RESULTS, PAGE, CHART = ROOT / "bench/results", ROOT / "docs/performance.md", ROOT / "docs/images/speed.png"
CHARTED = ("cpu-layers.json", "cpu-losses.json")
# <!-- table of cpu-layers.json --> ... <!-- end -->
BLOCK = re.compile(r"(<!-- (table|summary) of (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _block(match: re.Match[str]) -> str:
    start, kind, name, end = match.groups()
    rows = record.read_rows(RESULTS / name)
    if failures := [failure for row in rows for failure in row.failures]:
        raise SystemExit("\n".join([f"error: {name} holds failures:", *failures]))
    body = tables.table(rows) if kind == "table" else tables.summary(rows)
    return f"{start}{body}\n\nMeasured with {record.read_setup(RESULTS / name)}.\n{end}"


def page() -> str:
    return BLOCK.sub(_block, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    tables.draw_chart([row for name in CHARTED for row in record.read_rows(RESULTS / name)], CHART)
