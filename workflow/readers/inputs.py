"""Selects the reader for each input."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.analysis.text import format_list
from qladder.workflow.readers import dopamine, json_file, logs, stable_baselines, stored_study
from qladder.workflow.readers.long_table import read_long_table
from qladder.workflow.readers.sheet import Sheet, make_record_sheet, read_sheet
from qladder.workflow.readers.source import (
    MAX_BYTE_COUNT,
    ReadOptions,
    Source,
    read_bytes,
    read_text,
)
from qladder.workflow.readers.wide_table import is_wandb_chart, read_wandb_chart, read_wide_table

_PICKLE_SUFFIXES = {".pkl", ".pickle", ".npy", ".pt", ".pth"}


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(read_bytes(path)), allow_pickle=False) as archive:
            assert archive.zip
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTE_COUNT:
                raise UserError(f"{path} is over {MAX_BYTE_COUNT // 10**6} MB when decompressed.")
            return {name: np.asarray(archive[name]) for name in archive}
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is not an .npz file of numeric arrays: {error}.") from None


def _expand_directories(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir() or stored_study.find_study(path):
            yield path
        elif monitors := sorted(path.rglob("*monitor.csv")):
            yield from monitors
        else:
            raise UserError(f"{path} holds neither a study nor monitor files. Name its files.")


def _read_table(path: Path, sheet: Sheet, options: ReadOptions) -> Source:
    if logs.has_headings(sheet, logs.TENSORBOARD_HEADINGS):
        return logs.read_tensorboard_export(path, sheet, options)
    if logs.has_headings(sheet, logs.DQN_ZOO_HEADINGS):
        return logs.read_dqn_zoo_results(path, sheet, options)
    if is_wandb_chart(sheet):
        return read_wandb_chart(sheet, options)
    return read_wide_table(sheet, options) or read_long_table(sheet, options)


def _read_json(path: Path, document: object, options: ReadOptions) -> Source:
    if isinstance(document, dict) and json_file.is_mapping(document, options):
        return json_file.read_mapping(path, document, options)
    sheet = json_file.make_json_sheet(path, document)
    if logs.has_headings(sheet, dopamine.HEADINGS):
        return dopamine.read_dopamine_records(path, sheet, options)
    return _read_table(path, sheet, options)


def read_sources(
    inputs: Sequence[Path] | pd.DataFrame, options: ReadOptions
) -> tuple[list[Source], list[str]]:
    """The sources in the order of `inputs`, and a note on any skipped files."""
    if isinstance(inputs, pd.DataFrame):
        has_labels = any(inputs.index.names) or inputs.index.inferred_type == "string"
        records = inputs.reset_index(drop=not has_labels, allow_duplicates=True)
        return [_read_table(Path(), make_record_sheet("DataFrame", records, "row"), options)], []
    paths = list({path.resolve(): path for path in _expand_directories(inputs)}.values())
    sources, monitor_texts, evaluation_archives, chart_names = {}, {}, {}, []
    for path in paths:
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if tables := stored_study.find_study(path):
            sources[path] = stored_study.read_study(tables)
        elif suffix in _PICKLE_SUFFIXES:
            raise UserError(f"{path} is not read: a pickle can run code. Save it as JSON or CSV.")
        elif "tfevents" in path.name:
            raise UserError(
                f"{path} is an event file. Download its scalar from TensorBoard as CSV."
            )
        elif suffix == ".npz":
            if {"timesteps", "results"} <= (arrays := _load_arrays(path)).keys():
                evaluation_archives[path] = arrays
            else:
                mapping = {game: scores.tolist() for game, scores in arrays.items()}
                sources[path] = json_file.read_mapping(path, mapping, options)
        elif suffix in (".json", ".jsonl"):
            document = json_file.parse_json(path, read_text(path), suffix == ".jsonl")
            if json_file.is_chart(document):
                chart_names.append(str(path))
            else:
                sources[path] = _read_json(path, document, options)
        elif stable_baselines.is_monitor(text := read_text(path)):
            monitor_texts[path] = text
        else:
            sources[path] = _read_table(path, read_sheet(str(path), text, options), options)
    sources |= stable_baselines.read_evaluations(evaluation_archives, options)
    counts_steps = any("steps" in source.used_columns for source in sources.values())
    sources |= stable_baselines.read_monitors(monitor_texts, options, counts_steps)
    dopamine.label_variants(sources)
    note = f"Skipped chart specifications, which hold no scores: {format_list(chart_names)}."
    if not sources:
        raise UserError(note if chart_names else "Name at least one file of scores.")
    return [sources[path] for path in paths if path in sources], [note] if chart_names else []
