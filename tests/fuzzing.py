"""Feed mutated files to the parsers and the loaders.

    python tests/fuzzing.py [--seconds 180] [TARGET ...]

A file must be read, or be refused with a ValueError. A case is a target and a seed; the
last one printed is the one in hand.
"""

import argparse
import faulthandler
import io
import json
import random
import re
import tempfile
import time
import traceback
import warnings
import zipfile
from functools import cache
from itertools import count
from pathlib import Path

import format_samples
import numpy as np
import pandas as pd
import stored

import dyad

# Each sample is some files, of which the first is read, and its options.
SAMPLES = {
    "tables": [
        ({"f.csv": "ranking,item,rank,z\n1,a,1,.5\n1,b,2,1\n2,b,1,2\n2,a,,3\n"}, "dyad_features=z"),
        ({"f.csv": 'Title\n\na;b;z\n1,5;2;"x;y"\n3;0,25;w\n'}, "scores=a,b context_features=z"),
        ({"f.csv": "ordering,n\nA>B=C,2\nC>A,1\n"}, "weight=n"),
        (
            {"f.csv": "first\tsecond\n007\tb\nb\t7\n", "i.csv": "id,y\n007,1\nb,2\n7,3\n"},
            "items=i.csv",
        ),
        (
            {"f.csv": "winner,loser,query\na,b,1\nb,a,2\n", "c.csv": "query,x\n1,u\n2,v\n"},
            "contexts=c.csv",
        ),
        ({"f.txt": "A1\tL1\tL2\nDOUBLE\tDOUBLE\tDOUBLE\n\n0.5\t1\t2\n1.5\t2\t1\n"}, ""),
    ],
    "layouts": [
        (
            {"f.csv": "task,alt,pick,av,z\n1,a,1,1,2\n1,b,0,1,3\n1,c,0,0,\n2,a,yes,1,4\n"},
            "ranking=task item=alt chosen=pick available=av dyad_features=z",
        ),
        (
            {"f.csv": "mode,z_a,z_b,z_c,b_AV\n1,2,3,4,1\n3,5,,6,0\n"},
            "choices=mode dyad_features=z_{} available={}_AV codes=1=a,2=b,3=c",
        ),
        (
            {"f.csv": "left,right,winner,n_left,n_right\na,b,left,1,2\nb,c,tie,3,4\nc,c,c,5,6\n"},
            "dyad_features=n_{},left",
        ),
        ({"f.csv": "home,away,home_score,away_score\na,b,1,0\nb,c,2,2\nc,a,,\n"}, ""),
        (
            {"f.csv": "i,j,w,l,t,id\na,b,1,0,2,x\nb,c,2,2,0,y\n"},
            "sides=i,j counts=w,l,t ranking=id",
        ),
        (
            {"f.csv": "s1_a,s1_b,s1_c,b1,w1,s2_a,s2_b,s2_c,b2,w2\nx,y,z,A,C,z,x,,x,z\n"},
            "best=b{task} worst=w{task} shown=s{task}_*",
        ),
        (
            {"f.csv": "ResponseId,Q1_1,Q1_2,Q1_3,Q1_DO\nResponse ID,-x,-y,-z,O\nr,2,,1,3|1\n"},
            "marks=Q{task}_{} shown=Q{task}_DO codes=2=best,1=worst",
        ),
        ({"f.csv": "first,second,third\na,a,b\nundervote,b,NA\n,,\n"}, "repeats=first"),
        (
            {"f.csv": "query,item,seed,score,z\n1,a,1,.5,1\n1,a,2,.7,2\n1,b,1,.1,3\n"},
            "repeats=mean dyad_features=z",
        ),
        ({"f.csv": "Respondent ID,Rank,\n,a,b\n1,1,2\n2,2,1\n"}, "ranks=a,b"),
    ],
    "records": [
        (
            {"f.jsonl": '{"a": "x", "b": 7, "winner": "a", "m": {"e": [1, 2.5]}}\n' * 2},
            "context_features=m.e",
        ),
        ({"f.json": '[{"ordering": ["a", ["b", "c"]], "n": 2}, {"ordering": null}]'}, "weight=n"),
        (
            {"f.jsonl": '{"shown": ["a", "b", "c"], "best": "a", "worst": "c", "z": "NA"}\n'},
            "best=best worst=worst shown=shown context_features=z",
        ),
    ],
    **format_samples.SAMPLES,
}
PIECES = [
    *"\n\r\t ,;:\"'{}#%>=?*\\-.0\0é²٣",
    *("", "nan", "inf", "-1", "1e999", "9" * 30, "@data", "qid:", "\ufeff", "True", "{}"),
]
VALUES = [None, True, -1, 0, 1, 2, 7, 2**31, 10**30, 0.5, "", "a", [], [0], {"float": "nan"}]


def mutated_text(rng, text):
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(tokens) + 1)
        stop, source = start + rng.choice([0, 1, 1, 2, 9, 999]), rng.randrange(len(tokens) + 1)
        tokens[start:stop] = rng.choice(
            [[rng.choice(PIECES)], tokens[source:][: rng.randint(1, 9)]]
        )
    raw = "".join(tokens).encode(rng.choice(["utf-8"] * 8 + ["utf-16", "cp1252"]), "replace")
    return raw[:-1] if rng.random() < 0.1 else raw


def read_text(rng, folder, samples):
    files, settings = rng.choice(samples)
    victim, first = rng.choice(list(files)), next(iter(files))
    for name, text in files.items():
        (folder / name).write_bytes(mutated_text(rng, text) if name == victim else text.encode())
    pairs = (setting.split("=", 1) for setting in settings.split())
    options = {k: folder / v if v in files else v.split(",") if "," in v else v for k, v in pairs}
    is_listed = not {"sides", "best", "marks"} & options.keys() and "left" not in files[first]
    if is_listed and "home" not in files[first] and first.endswith((".csv", ".xarff", ".toi")):
        options["unranked"] = rng.choice(["below", "unobserved"])
    path = folder if first == "description.txt" else folder / first
    if first in ("f.csv", "f.jsonl") and rng.random() < 0.2:
        dyad.convert(path, folder / "shards", shard_rows=2, **options)
    else:
        dyad.read(path, **options).to_frame()


@cache
def binary_files():
    frame = pd.DataFrame({"winner": ["a", "b"], "loser": ["b", "c"], "x": [0.5, 2]})
    frame.to_excel(book := io.BytesIO(), index=False)
    frame.to_csv(packed := io.BytesIO(), index=False, compression="zip")
    files = {"f.xlsx": book.getvalue(), "f.csv.zip": packed.getvalue()}
    return {**files, "f.parquet": frame.assign(x=[[1, 2], [3, 4]]).to_parquet()}


def read_binary(rng, folder):
    name, raw = rng.choice(list(binary_files().items()))
    if name == "f.xlsx" and rng.random() < 0.7:
        with zipfile.ZipFile(io.BytesIO(raw)) as old, zipfile.ZipFile(folder / name, "w") as new:
            victim = rng.choice([member for member in old.namelist() if member.startswith("xl/")])
            for member in old.namelist():
                xml = old.read(member)
                new.writestr(member, mutated_text(rng, xml.decode()) if member == victim else xml)
    else:
        spoilt = bytearray(raw)
        spoilt[rng.randrange(len(raw))] = rng.randrange(256)
        (folder / name).write_bytes(spoilt)
    dyad.read(folder / name, context_features="x").to_frame()


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def mutated_array(rng, raw):
    array = np.load(io.BytesIO(raw))
    spoilt = array.copy().reshape(-1)
    spoilt[rng.randrange(spoilt.size + 1) :][:1] = np.array(rng.choice([-1, 0, 3, 99, 2**30]))
    flat, kind = array.reshape(-1), rng.choice(["u1", "i4", "i8", "f4", "f8", "?"])
    forms = [*[spoilt.reshape(array.shape)] * 3, flat, flat[:0], array[:-1], array[..., :-1]]
    forms += [array[None], array[::-1], array.astype(kind), np.concatenate([array, array])]
    np.save(buffer := io.BytesIO(), np.ascontiguousarray(rng.choice(forms)))
    return buffer.getvalue()


def mutate_archive(rng, source, path):
    """Change the header or an array, with valid checksums; or else some bytes."""
    if rng.random() < 0.1:
        raw = bytearray(source.read_bytes())
        raw[rng.choice([1, -1]) * rng.randrange(min(len(raw), 2000))] = rng.randrange(256)
        path.write_bytes(raw)
        return
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if rng.random() < 0.5:
        name = rng.choice(list(members)[1:])
        members[name] = mutated_array(rng, members[name])
    else:
        header = json.loads(members["dyadrank.json"])
        (node, key), (other, its_key) = rng.choices(list(places(header)), k=2)
        node[key] = json.loads(json.dumps(rng.choice([rng.choice(VALUES), other[its_key]])))
        if rng.random() < 0.1:
            del node[key]
        members["dyadrank.json"] = json.dumps(header)
    with zipfile.ZipFile(path, "w") as archive:
        for name, raw in members.items():
            archive.writestr(name, raw)


def load_model(rng, folder):
    kind = type(rng.choice(stored.MODELS)).__name__
    mutate_archive(rng, stored.FOLDER / f"v1/{kind}.dyad", folder / "model")
    use(dyad.load(folder / "model"))


def load_newer_model(rng, folder):
    kind = rng.choice([type(model).__name__ for model in stored.SINCE_3] + ["sampled", "layout"])
    mutate_archive(rng, stored.FOLDER / f"v3/{kind}.dyad", folder / "model")
    use(dyad.load(folder / "model"))


def use(model):
    # What loads may still be nonsense, and fail later; but it must not crash or hang.
    try:
        stored.answers(model)
        if hasattr(model, "partial_fit") and not isinstance(model, dyad.SiDRa):
            model.partial_fit(stored.rankings())
        if hasattr(model, "fold_in"):
            model.fold_in(stored.rankings()[:4])
    except (ArithmeticError, AttributeError, LookupError, TypeError, AssertionError):
        pass


@cache
def formula_file():
    formula = "item:city + log(price):bs(age, df=4) + I(scale(own) * (city == 'Ulm')) + C(own)"
    with tempfile.TemporaryDirectory() as folder:
        dyad.BilinPL(alpha=1, formula=formula).fit(stored.rankings()).save(Path(folder, "model"))
        return Path(folder, "model").read_bytes()


def load_formula(rng, folder):
    (folder / "whole").write_bytes(formula_file())
    mutate_archive(rng, folder / "whole", folder / "model")
    use(dyad.load(folder / "model"))


def load_rankings(rng, folder):
    mutate_archive(rng, stored.FOLDER / "v1/rankings.dyad", folder / "data")
    rankings = dyad.Rankings.load(folder / "data", mmap=rng.random() < 0.5)
    rankings.to_frame()
    dyad.BilinPL(alpha=1, max_iter=2).fit(rankings)


TARGETS = {
    **{name: lambda *args, cases=cases: read_text(*args, cases) for name, cases in SAMPLES.items()},
    "containers": read_binary,
    "models": load_model,
    "newer_models": load_newer_model,
    "formulas": load_formula,
    "rankings": load_rankings,
}


def run_case(target, seed):
    """Return whether the case's file was accepted."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            TARGETS[target](random.Random(seed), Path(folder))
        except ValueError:
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=180, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="the first case")
    args, findings = parser.parse_args(), set()
    faulthandler.enable()
    for target in args.targets or TARGETS:
        end, accepted = time.monotonic() + args.seconds, 0
        for seed in count(args.seed):
            print(f"\r{target} {seed}", end=" ", flush=True)
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                accepted += run_case(target, seed)
            except Exception as error:
                ours = [
                    f for f in traceback.extract_tb(error.__traceback__) if "dyad" in f.filename
                ]
                if (place := f"{ours[-1].filename}:{ours[-1].lineno}") not in findings:
                    findings.add(place)
                    print(f"{place}: {error!r:.200}")
            if time.monotonic() > end:
                break
        print(f"done, with {accepted} accepted")
    raise SystemExit(bool(findings))


if __name__ == "__main__":
    main()
