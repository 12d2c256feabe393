"""The path of an array that is classified. Its features stay on the engine."""

from collections.abc import Mapping
from types import ModuleType

import numpy as np

from ..engines.base import Array, Session
from ..machine import host
from ..machine.metrics import Meter
from ..spec.classifying import Classifying
from . import memory
from .arrays import Warn, check_place, index_array
from .classifier import Classifier
from .executor import Executor
from .inputs import Input
from .memory import Workload
from .network import NetworkRun


def classify_array(
    executor: Executor, classifying: Classifying, given: Input, fields: Mapping[str, Array], xp: ModuleType, warn: Warn
) -> dict[str, Array]:
    """The classes under "classification", and the columns that were asked for. All are arrays of `xp`."""
    settings, count = executor.settings, len(given.xyz)
    check_place(executor, given)
    classes = xp.empty(count, np.uint8)
    columns = {column.name: xp.empty(count, np.float32) for column in classifying.columns(settings)}
    whole = Workload(executor.recipe, count, True, memory.classifying_bytes(classifying))

    def compute(session: Session) -> None:
        search, points, frame, workload = index_array(executor, session, given, whole, warn)
        if classifying.network:
            points.fields = {name: fields[name] for name in classifying.network.fields}
            run = NetworkRun(executor, session, workload, points, frame, count, count)
            run.encode(search)
            del search
            search = run.classify()
        classifier, deliver = (
            Classifier(session, settings, classifying),
            session.to_host if xp is np else session.upload,
        )
        for part in host.slices(count, workload.batch_rows(session)):
            batch = {name: session.upload(values[part]) for name, values in fields.items()}
            found = classifier.classify(search.rows(part.start, part.stop), session.upload(points.tags[part]), batch)
            classes[part], written = deliver(found.classes), deliver(found.columns)
            for at, column in enumerate(columns.values()):
                column[part] = written[:, at]

    if count:
        executor.run(compute, Meter(), whole.demand())
    return {"classification": classes, **columns}
