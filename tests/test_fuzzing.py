"""A short run of the fuzzer, and what longer ones have found."""

import fuzzing
import pytest

import dyad


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_mutated_files_are_read_or_refused(target):
    assert {fuzzing.run_case(target, seed) for seed in range(120)} == {False, True}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("algorithm string", "name string", "has no column 'algorithm'"),
        ("repetition numeric", "note string", "line 6, column 'note': 'x' is not a number"),
    ],
)
def test_faulty_algorithm_features(tmp_path, old, new, message):
    for name, text in fuzzing.SAMPLES["arff"][-1][0].items():
        if name.startswith("algorithm_feature"):
            text = text.replace(old, new).replace("a,1,3", "a,x,3" if "note" in new else "a,1,3")
        (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"algorithm_feature_values.arff.*{message}"):
        dyad.read(tmp_path)
