"""What the brains of some runs learned, as one HTML page, and what went wrong, in words."""

from trainer.report.page import write_report

__all__ = ["write_report"]
