"""Extraction of the text of a run report."""

import html
import re

from rtdic.reports.run_report.writer import write_run_report


def write_report_text(recording_path, output_path=None, shape_frequencies=()):
    """Write a report, and return its text with a `|` for each sequence of HTML tags."""
    report_path, _ = write_run_report(recording_path, output_path, shape_frequencies=shape_frequencies)
    page = report_path.read_text("utf-8")
    assert "<script" not in page
    assert "nan" not in re.sub('src="[^"]*"', "", page)
    return html.unescape(re.sub("(<[^>]*>)+", "|", page))
