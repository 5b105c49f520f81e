import numpy as np
import pandas as pd
import pytest

import gtjax as gt

CLEAN = "item,judge,score\n1,Zoë,3.5\n1,Bo,4\n2,Zoë,\n2,Bo,1.25\n"
EXPECTED = pd.DataFrame(
    {"item": [1, 1, 2, 2], "judge": ["Zoë", "Bo"] * 2, "score": [3.5, 4, np.nan, 1.25]}
)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **keywords):
        (tmp_path / "ratings.csv").write_bytes(text.encode(encoding))
        return gt.read(tmp_path / "ratings.csv", **keywords)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN, "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", ";").replace(".", ","), "utf-8"),
        (CLEAN.replace(",", " , "), "utf-8"),
        (CLEAN.replace("\n", ",\n"), "utf-8"),
        (CLEAN.replace("\n2", "\n\n,,\n2"), "utf-8"),
        (CLEAN.replace("Zoë,\n", "Zoë,N/A\n"), "utf-8"),
        ("Ratings, May\n\n" + CLEAN, "utf-8"),
        ("Ratings,,\n,,\n" + CLEAN, "utf-8"),
    ],
)
def test_ordinary_variants_read_alike(read, text, encoding):
    pd.testing.assert_frame_equal(read(text, encoding), EXPECTED, check_dtype=False)


@pytest.mark.parametrize(
    "ids", [["001", "1", "NA"], ["1.1", "1.10", "2"], ["9007199254740993", "9007199254740992", "1"]]
)
def test_ids_that_numbers_would_merge_stay_text(read, ids):
    assert read("rater,score\n" + "".join(f"{name},1\n" for name in ids))["rater"].tolist() == ids


def test_declared_missing_codes(read):
    table = read("item,score\n1,-1.0\n2,Skip\n3,2\n", missing=[-1, "skip"])
    np.testing.assert_array_equal(table["score"], [np.nan, np.nan, 2])


def test_a_comma_that_may_group_thousands_is_not_guessed(read):
    assert read('item,score\n1,"1,234"\n2,"2,000"\n')["score"].tolist() == ["1,234", "2,000"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("item,score\n", "no rows"),
        ("item,score,score\n1,2,3\n", "two columns are called 'score'"),
        (CLEAN + "3,Bo,1,5\n", "line 6"),
    ],
)
def test_broken_files_name_the_cause(read, text, message):
    with pytest.raises(gt.DataError, match=message):
        read(text)


def test_a_missing_file(tmp_path):
    with pytest.raises(gt.DataError, match="No such file"):
        gt.read(tmp_path / "absent.csv")
