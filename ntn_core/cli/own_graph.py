"""Commands that train on a file of facts, and use the saved model."""

import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ntn_core.cli.destinations import check_writable, checkpoints
from ntn_core.cli.printing import Format, show

if TYPE_CHECKING:
    import pandas as pd

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that ntn train wrote.")]
Form = Annotated[Format, Option("--format", help="How to print the results.")]
Delimiter = Annotated[str | None, Option(help="One character, or tab or space.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Found out by default.")]
Columns = Annotated[str | None, Option(help="Head, relation and tail: names, or e.g. 1,3,2.")]
SkipRows = Annotated[int, Option(help="Lines to skip at the top.")]
Encoding = Annotated[str | None, Option(help="Found out by default.")]
Quotes = Annotated[bool, Option(help="Whether double quotes enclose fields.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]
Comments = Annotated[bool, Option("--comments", help="Skip every row that starts with #.")]
KeepFalse = Annotated[bool, Option("--keep-false", help="Keep rows that are marked as false.")]
_READING = (
    *("delimiter", "header", "columns", "skip_rows", "encoding", "quotes", "sheet"),
    *("comments", "keep_false"),
)
_HELD_OUT = "A file, a share or a count.  [default: a tenth, up to 10,000]"


def _read(path: Path, context: typer.Context, split: str = "test") -> "pd.DataFrame":
    """The facts of a file, or of one split of a folder."""
    if (facts := _read_splits(path, context, split).get(split)) is None:
        raise ValueError(f"the folder {path} has no {split} file")
    return facts


def _read_splits(path: Path, context: typer.Context, split: str) -> dict[str, "pd.DataFrame"]:
    """Those of a folder, or a file's facts as the one `split`."""
    from ntn_core.kgc.folders import read_splits
    from ntn_core.kgc.reading import read_triples

    options = {name: x for name, x in context.params.items() if name in _READING}
    return read_splits(path, **options) if path.is_dir() else {split: read_triples(path, **options)}


def _size_or_file(text: str | None) -> float | Path | None:
    if text is None or Path(text).exists():
        return None if text is None else Path(text)
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return Path(text)


def train(
    context: typer.Context,
    file: Annotated[Path, Argument(help="A file of facts, or a folder of splits.")],
    out: Annotated[Path, Option(metavar="MODEL", help="Where to save the model.")],
    valid: Annotated[str | None, Option(help=_HELD_OUT)] = None,
    test: Annotated[str | None, Option(help=_HELD_OUT)] = None,
    model: Annotated[
        str | None, Option(help="nn, ntn, smd, diag, comp, distmult or complex.  [default: comp]")
    ] = None,
    recipe: Annotated[str | None, Option(help="modern or paper.  [default: modern]")] = None,
    epochs: Annotated[int | None, Option(help="At most this many.")] = None,
    dimension: Annotated[int | None, Option(help="Of the entity vectors.")] = None,
    n3: Annotated[float | None, Option(help="The modern recipe's regularisation.")] = None,
    seed: Annotated[int | None, Option(help="Of the split and of training.  [default: 0]")] = None,
    start: Annotated[Path | None, Option(metavar="MODEL", help="Add the facts to this.")] = None,
    plot: Annotated[
        Path | None, Option(help="Save the learning curve: .png, .pdf or .svg.")
    ] = None,
    device: Annotated[str, Option(help="A torch device.")] = "cpu",
    form: Form = Format.TABLE,
    delimiter: Delimiter = None,
    header: Header = None,
    columns: Columns = None,
    skip_rows: SkipRows = 0,
    encoding: Encoding = None,
    quotes: Quotes = True,
    sheet: Sheet = None,
    comments: Comments = False,
    keep_false: KeepFalse = False,
    force: Annotated[
        bool, Option("--force", help="Replace a file at --out even if it is not a model.")
    ] = False,
) -> None:
    """Train on a file of facts, save the model, and print its metrics on held-out facts.

    Ctrl-C or SIGTERM stops the training and saves the best model so far, beside any that is
    already at --out. A long run also keeps a checkpoint there.

    Example: ntn train examples/pond.csv --out pond.safetensors
    """
    held_out = [_size_or_file(valid), _size_or_file(test)]
    inputs = [file, *(x for x in held_out if isinstance(x, Path))]
    check_writable(out, inputs)
    if plot is not None:
        check_writable(plot, [*inputs, out])
        if plot.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise ValueError(f"cannot write {plot}: a plot must be .png, .pdf or .svg")

    import pandas as pd

    from ntn_core import kgc
    from ntn_core.files import beside, occupied, replacing
    from ntn_core.kgc.model import FORMAT

    if occupied(out) and not force and not FORMAT.holds(out):
        raise ValueError(f"{out} is not a saved link predictor. To replace it, pass --force")
    left = [path for path in checkpoints(out) if FORMAT.holds(path)]
    resumed = [path for path in left if start is not None and path.resolve() == start.resolve()]
    if left and not resumed:
        offer = f"--start {shlex.quote(str(left[-1]))}"
        print(f"A run that was killed left a checkpoint. To resume it: {offer}", file=sys.stderr)

    earlier = None if start is None else kgc.load(start)
    if seed is None:
        seed = 0 if earlier is None else earlier.settings.seed
    splits: dict[str, Any] = _read_splits(file, context, "train")
    for name, x in zip(("valid", "test"), held_out, strict=True):
        if x is not None:
            splits[name] = _read(x, context, name) if isinstance(x, Path) else x
    build = kgc.Graph.from_triples if earlier is None else earlier.graph.extended
    graph = build(splits["train"], splits.get("valid"), splits.get("test"), seed)
    print(graph, file=sys.stderr)
    given = {"epochs": epochs, "dimension": dimension, "n3": n3, "seed": seed}
    options: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
    options |= {"recipe": recipe, "start": earlier, "device": device}
    checkpoint = beside(out, "checkpoint")
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        trained = kgc.fit(graph, model, checkpoint=checkpoint, **options)
    finally:
        signal.signal(signal.SIGTERM, usual)

    aside = trained.interrupted and occupied(out)
    trained.save(target := beside(out, "interrupted") if aside else out)
    kept = f" It was interrupted, so {out} is left as it was." if aside else ""
    print(f"Saved {target} after {len(trained.history)} epoch(s).{kept}", file=sys.stderr)
    for superseded in (checkpoint, *resumed):
        superseded.unlink(missing_ok=True)
    if plot is not None and trained.history:
        with replacing(plot) as temporary:
            trained.plot_learning_curve(file.name).savefig(temporary, format=plot.suffix[1:])
    if trained.interrupted:
        raise typer.Exit(130)
    names = [name for name in ("valid", "test") if len(graph.split(name))]
    rows = [
        {"split": name, "triples": len(graph.split(name)), **trained.evaluate(graph, name)}
        for name in names
    ]
    show(pd.DataFrame(rows), form)


def evaluate(
    context: typer.Context,
    model: ModelFile,
    file: Annotated[
        Path | None, Argument(help="Facts, or a folder.  [default: the model's own test split]")
    ] = None,
    by_relation: Annotated[
        bool, Option("--by-relation", help="One row per relation and direction.")
    ] = False,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Leave out facts with names that the model lacks.")
    ] = False,
    form: Form = Format.TABLE,
    delimiter: Delimiter = None,
    header: Header = None,
    columns: Columns = None,
    skip_rows: SkipRows = 0,
    encoding: Encoding = None,
    quotes: Quotes = True,
    sheet: Sheet = None,
    comments: Comments = False,
    keep_false: KeepFalse = False,
) -> None:
    """Rank facts among all entities, and print MRR and Hits@n, filtered and raw.

    Example: ntn evaluate pond.safetensors examples/pond_new.csv --by-relation
    """
    import pandas as pd

    from ntn_core import kgc

    loaded = kgc.load(model)
    triples = None if file is None else _read(file, context)
    if by_relation:
        show(loaded.evaluate_by_relation(triples, skip_unknown=skip_unknown), form)
    else:
        metrics = loaded.evaluate(triples, skip_unknown=skip_unknown)
        show(pd.DataFrame([metrics]), form, single=True)


def predict(
    model: ModelFile,
    relation: Annotated[str, Option(help="The relation to ask about.")],
    head: Annotated[str | None, Option(help="Predict tails for this head.")] = None,
    tail: Annotated[str | None, Option(help="Predict heads for this tail.")] = None,
    top: Annotated[int, Option(help="How many answers.")] = 10,
    include_known: Annotated[
        bool, Option("--include-known", help="Also list the facts that the model was given.")
    ] = False,
    form: Form = Format.TABLE,
) -> None:
    """List the likeliest new facts about a head or a tail.

    Example: ntn predict pond.safetensors --head otter --relation eats --top 3
    """
    from ntn_core import kgc

    show(kgc.load(model).predict(head, relation, tail, top, include_known), form)
