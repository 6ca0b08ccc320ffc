"""Truth files as people have them, and those that can't be right."""

import numpy as np
import pytest
import small_models

SYNSETS = [f"n0144076{index} fish {index}, Piscis {index}" for index in range(6)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_models.identity(tmp_path_factory.mktemp("truth"), "same", [1, 6])


@pytest.fixture
def score(runner, model, tmp_path):
    """Item i is of class i, from 1 to 3. Returns what the run said."""
    (tmp_path / "v").mkdir()
    for index in (1, 2, 3):
        np.save(tmp_path / f"v/i_{index}.npy", 9 * np.eye(6, dtype=np.float32)[[index]])

    def run(text, labels=None, source=("v",), **options):
        (tmp_path / "truth.csv").write_text(text)
        (tmp_path / "labels.txt").write_text("\n".join(map(str, labels or [])))
        named = ["--labels", "labels.txt"] if labels else []
        return runner(model, *source, "--truth", "truth.csv", *named, **options).stderr

    return run


def rows(header, pattern):
    return "\n".join([header, *(pattern.format(i=index, next=index + 1) for index in (1, 2, 3))]) + "\n"


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        pytest.param(rows(",0,1", "{next},i_{i}.npy,{i}"), None, id="pandas, unnamed"),
        pytest.param(rows(",file,label", "{next},i_{i}.npy,{i}"), None, id="pandas"),
        pytest.param(rows("id,class_name,label", "i_{i},cat,{i}"), None, id="id beside a name"),
        pytest.param(rows("", "v\\i_{i}.npy,{i}"), None, id="backslashes"),
        pytest.param(rows("", "C:\\My data\\v\\i_{i}.npy;{i}"), None, id="another machine"),
        pytest.param(
            rows("ImageId,PredictionString", "i_{i},n0144076{i} 1 2 3 4 n0144076{i} 5 6 7 8 "), SYNSETS, id="LOC"
        ),
        pytest.param(rows("file,class_name", "i_{i}.npy,{next}"), range(1, 7), id="numbers as names"),
        pytest.param(rows("file,class_index", "i_{i}.npy,{i}"), range(1, 7), id="numbers as positions"),
    ],
)
def test_layouts(score, text, labels):
    said = score(text, labels)
    assert "over 3 items: top-1 100.00%" in said and "truth" not in said


def test_a_class_that_the_model_lacks_is_an_error(score):
    assert "if it counts from 1" in score("i_1.npy 2\ni_2.npy 6\n", status=3)


def test_numbers_that_may_be_labels_or_positions_are_refused(score):
    assert "1 is ambiguous" in score(rows("", "i_{i}.npy {i}"), range(1, 7), status=3)


def test_files_that_the_inputs_lack_are_counted(score):
    said = score(rows("gone.npy 0\nlost.npy 0", "i_{i}.npy {i}"))
    assert "lists 2 files that the inputs lack" in said and "top-1 100.00%" in said


@pytest.mark.parametrize("source", [("v",), ("--list", "-")])
def test_a_file_that_matches_nothing_is_an_error(score, source):
    assert "matches none of the inputs" in score("other.npy 1\n", source=source, input="v/i_1.npy\n", status=3)


@pytest.mark.parametrize("folder", ["../val", "/gone/val"])
def test_another_splits_file_matches_nothing(score, folder):
    assert "matches none of the inputs" in score(rows("", folder + "/i_{i}.npy,{i}"), status=3)


def test_a_number_that_is_no_label_is_refused_where_the_header_says_names(score):
    assert "none of the labels" in score(rows("file,class_name\nother.npy,0", "i_{i}.npy,{i}"), range(1, 7), status=3)
