"""Scores the default model on whole sites that it has not seen, through `train` and `classify`."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import laspy
import numpy as np

from ...cluster.launch import Client, start_cluster
from ...learning.classes import parse_classes
from ...learning.classify import classify
from ...learning.train import train
from ...reporting.scores import Scores
from ..common import CLASSES, check_succeeded, files_of, table_row

NAMES = ("ground", "vegetation", "buildings")
CRS_RECORDS = "LASF_Projection"


def left_out(sites: Sequence[Path], folder: Path, engine: str) -> Iterator[str]:
    """IoU in percent on each site with its classes removed, of the default model trained on the other sites."""
    yield table_row("", ["points", *NAMES, "mean", "accuracy"])
    confusions = []
    with start_cluster(device=engine, dashboard_address="0") as client:
        for site in sites:
            others = [file for other in sites if other != site for file in files_of(other)]
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                model = Path(scratch, "default.model")
                train(others, model, classes=CLASSES, client=client, device=engine)
                confusions.append(score(model, files_of(site), Path(scratch), client, engine))
            yield row(site.name, confusions[-1])
    yield row("all points together", np.sum(confusions, axis=0))


def score(model: Path, files: list[Path], folder: Path, client: Client, engine: str) -> np.ndarray:
    """The confusion matrix of classifying copies of the files, which it makes in `folder`."""
    copies = [folder / f"{number}.laz" for number in range(len(files))]
    labels = [copy_without_classes(file, copy) for file, copy in zip(files, copies, strict=True)]
    output = folder / "classified"
    report = classify(copies, output, model=model, client=client, device=engine).wait()
    check_succeeded(report)
    predicted = [np.asarray(laspy.read(output / copy.name).classification) for copy in copies]
    return confusion(np.concatenate(labels), np.concatenate(predicted))


def copy_without_classes(source: Path, target: Path) -> np.ndarray:
    """Returns the classes. Extra dimensions are dropped as well, since some hold the work of another classifier."""
    las = laspy.read(source)
    header = laspy.LasHeader(point_format=las.point_format.id, version=las.header.version)
    header.scales, header.offsets = las.header.scales, las.header.offsets
    header.global_encoding.wkt = las.header.global_encoding.wkt
    header.vlrs.extend(record for record in (*las.vlrs, *(las.evlrs or ())) if record.user_id == CRS_RECORDS)
    copy = laspy.LasData(header, laspy.PackedPointRecord.from_point_record(las.points, header.point_format))
    copy.classification = np.zeros(len(las.points), np.uint8)
    copy.write(target)
    return np.asarray(las.classification)


def confusion(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Points whose label is in none of the classes are not scored, nor are withheld ones, which get no class."""
    classes = parse_classes(CLASSES)
    given = [predicted[np.isin(labels, own.members)] for own in classes]
    return np.array([[np.count_nonzero(codes == own.code) for own in classes] for codes in given])


def row(name: str, counts: np.ndarray) -> str:
    """A class that the labels lack has no IoU, and is left out of the mean."""
    if not counts.any():
        return f"  {name} has none of these classes to score against."
    scores = Scores(parse_classes(CLASSES), counts)
    ious = [f"{scores.iou[own]:.1f}" if own in scores.iou else "-" for own in scores.classes]
    return table_row(name, [f"{counts.sum():,}", *ious, f"{scores.mean_iou:.1f}", f"{scores.accuracy:.1f}"])
