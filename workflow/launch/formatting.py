"""Formatting of tables and quantities for the terminal."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]], text_column_count: int) -> str:
    """Left-align the first `text_column_count` columns, and right-align the others."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<" * text_column_count + ">" * (len(widths) - text_column_count)
    template = "  ".join(
        f"{{:{alignment}{width}}}" for alignment, width in zip(alignments, widths, strict=True)
    )
    return "\n".join(template.format(*row).rstrip() for row in rows)


def format_number(value: float) -> str:
    """Format with three significant digits, or as an integer from 100 up."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else f"{value:.4f}"


def format_gigabytes(byte_count: float) -> str:
    return format_number(byte_count / 1e9)
