"""A file as people save it reads like the clean one, or is refused with the cause."""

import csv
import io
import json
import random
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gtjax as gt
from gtjax.tables import frames, limits

CLEAN = "item,judge,score\n1,Zoë,3.5\n1,Bo,4\n2,Zoë,\n2,Bo,1.25\n"
HEADER = ["item", "judge", "score"]
ROWS = [[1, "Zoë", 3.5], [1, "Bo", 4], [2, "Zoë", None], [2, "Bo", 1.25]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EXPECTED = pd.DataFrame(RECORDS)
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def assert_expected(table):
    pd.testing.assert_frame_equal(table, EXPECTED)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", name="ratings.csv", **keywords):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return gt.read(tmp_path / name, **keywords)

    return read


@pytest.fixture
def workbook(tmp_path):
    def save(merge=(), **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cells in merge:
                sheet.merge_cells(cells)
        book.save(tmp_path / "ratings.xlsx")
        return tmp_path / "ratings.xlsx"

    return save


VARIANTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("3.5", '"3,5"').replace("1.25", '"1,25"'),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "typed quotes": CLEAN.replace(",", ", ").replace("Bo", '"Bo"').replace("judge", '"judge"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "one trailing separator": CLEAN.replace("4\n", "4,\n"),
    "short row": CLEAN.replace("Zoë,\n", "Zoë\n"),
    "blank rows": CLEAN.replace("\n2", "\n\n,,\n  \n2"),
    "header again": CLEAN.replace("4\n", "4\nitem,judge,score\n"),
    "title": "Ratings, May\n\n" + CLEAN,
    "padded title": "Ratings,,\n,,\n" + CLEAN,
    "decomposed accent": CLEAN.replace("ë", "e\u0308", 1),
    **{mark: CLEAN.replace("ë,\n", f"ë,{mark}\n") for mark in ("NA", "n/a", "null", "#DIV/0!")},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_read_alike(read, variant):
    assert_expected(read(VARIANTS[variant]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_encodings(read, encoding):
    assert_expected(read(VARIANTS["all quoted"], encoding))
    assert_expected(read(json.dumps(RECORDS, ensure_ascii=False), encoding, "ratings.json"))


@pytest.mark.parametrize("seed", range(40))
def test_any_table_survives_any_dialect(read, seed):
    draw = random.Random(seed)
    separator = draw.choice(",;\t|")
    notes = ["fine", "long, vague", "a; b", 'said "no"', "x|y", "one\ntwo", "it's ok, isn't it"]
    rows = [
        [f"q{n}", draw.choice(["Li, Bo", "gpt-4o"]), draw.randint(4, 40) / 8, draw.choice(notes)]
        for n in range(draw.choice([3, 20, 90]))
    ]
    text = io.StringIO()
    text.write(draw.choice(["", "Ratings\n", "Ratings, May\n\n"]))
    writer = csv.writer(text, delimiter=separator, quoting=draw.choice([0, csv.QUOTE_ALL]))
    writer.writerow([*HEADER, "note"])
    point = draw.choice(".,") if separator == ";" else "."
    writer.writerows([a, b, str(score).replace(".", point), note] for a, b, score, note in rows)
    assert read(text.getvalue()).to_numpy().tolist() == rows


def test_uneven_rows_keep_their_place_across_blocks(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 200)
    rows = "".join(f"{n},a\n\n" if n % 7 == 0 else f'{n},"b\nc",{n}\n' for n in range(300))
    table = read("item,judge,score\n" + rows)
    assert table["item"].tolist() == list(range(300))
    np.testing.assert_array_equal(table["score"], [n if n % 7 else np.nan for n in range(300)])


def test_long_fractions_keep_every_digit_and_their_gaps(read):
    table = read(
        "item,score\n1,0.30000000000000004\n2,NA\n3,-1.0\n4,\n5,skip\n", missing=[-1, "skip"]
    )
    np.testing.assert_array_equal(table["score"], [0.1 + 0.2, *[np.nan] * 4])


def test_a_long_reasoning_and_an_exported_index(read):
    table = read(f',item,why,score\n0,a,"{"so " * 60_000}",1\n1,b,x,2\n')
    assert list(table) == ["column 1", "item", "why", "score"]
    assert table["score"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "ids", [["001", "1", "NA"], ["1.1", "1.10", "2"], ["9007199254740993", "9007199254740992", "1"]]
)
def test_ids_that_numbers_would_merge_stay_text(read, ids):
    assert read("rater,score\n" + "".join(f"{name},1\n" for name in ids))["rater"].tolist() == ids
    records = json.dumps([{"rater": name, "score": 1} for name in ids])
    assert read(records, name="ratings.json")["rater"].tolist() == ids


def test_an_id_that_looks_like_a_missing_rating_comes_back(read):
    table = read("item,rater,score\n98,1,99\n99,NA,2\n", missing=[99])
    columns = frames.select(table, ["item", "rater", "score"], ids=["item", "rater"])
    assert (columns["item"].tolist(), columns["rater"].tolist()) == ([98, 99], ["1", "NA"])
    np.testing.assert_array_equal(columns["score"], [np.nan, 2])


def test_declared_missing_codes(read):
    table = read("item,score\n1,-1.0\n2,Skip\n3,2\n", missing=[-1, "skip"])
    np.testing.assert_array_equal(table["score"], [np.nan, np.nan, 2])
    table = read("item,a,b\n9,9,9\n1,1,1\n", missing={"A": 9})
    np.testing.assert_array_equal(table, [[9, np.nan, 9], [1, 1, 1]])


def test_other_text_among_scores_is_listed_by_the_fit(read):
    table = read(CLEAN.replace("ë,\n", "ë,timeout\n"))
    with pytest.raises(gt.DataError, match=r"'timeout' \(1 row\)"):
        gt.fit(table, "score", gt.Design("item", ["judge"]))


@pytest.mark.parametrize("words", [("FALSE", "true"), ("No", "yes"), ("fail", "PASS")])
def test_words_for_verdicts_fit_like_zero_and_one(read, words):
    ratings = gt.example("simulated_binary")
    data = ratings.data.query("item <= 40 and prompt == 'prompt_1'")
    worded = read(data.assign(score=np.take(words, data["score"])).to_csv(index=False))
    fits = [
        gt.fit(d, "score", gt.Design("item", ["judge"]), family="binary") for d in (data, worded)
    ]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef)
    np.testing.assert_allclose(*(fit.components["variance"] for fit in fits))


def test_a_comma_that_may_group_thousands_is_not_guessed(read):
    assert read('item,score\n1,"1,234"\n2,"2,000"\n')["score"].tolist() == ["1,234", "2,000"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("item,score\n", "no rows"),
        ("item,score", "no rows"),
        ("item score\n1 2\n", "columns cannot be told apart"),
        ("item,score,score\n1,2,3\n", "Two columns are called 'score'"),
        (CLEAN + "3,Bo,1,5\n", "Row 5 under the header has 4 cells.*'3,Bo,1,5'"),
        (CLEAN.replace("Bo", '"Bo'), "quote opens in line 3"),
        (CLEAN.replace("4", '"4'), "quote opens in line 3"),
        (CLEAN + "Total,,8.75\n", "'Total' at its end"),
        (CLEAN + ",Total,8.75\n", "'Total' at its end.*real judge"),
        (CLEAN + "Mean,,3\nSD,,1\nMin,,1\nMax,,4\n", "'Mean' at its end"),
        ("item,judge,verdict\n" + "q1,a,pass,x\nq2,a,fail,y\n", "4 cells, but the header has 3"),
        ("PK\x03\x04\x00\x00\x00", "not text"),
    ],
)
def test_broken_files_name_the_cause(read, text, message):
    with pytest.raises(gt.DataError, match=rf"ratings\.csv.*{message}"):
        read(text)


def test_a_wrong_path_or_format(tmp_path, read):
    with pytest.raises(gt.DataError, match="No such file"):
        gt.read(tmp_path / "absent.csv")
    with pytest.raises(gt.DataError, match="pass a pattern"):
        gt.read(tmp_path)
    with pytest.raises(gt.DesignError, match="Did you mean 'jsonl'"):
        read(LINES, format="jsonll")
    assert_expected(read(LINES, name="ratings.txt", format="JSONL"))


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n"),
        LINES.replace('"score": 4', '"Score ": "4"').replace(', "score": null', ""),
        json.dumps(RECORDS, indent=2),
        json.dumps({"ratings": RECORDS}),
        json.dumps(EXPECTED.to_dict("list")),
        EXPECTED.to_json(orient="split", index=False),
        EXPECTED.to_json(orient="table", index=False),
        EXPECTED.to_json(),
        EXPECTED.to_json(orient="index"),
    ],
    ids=range(10),
)
def test_json_forms_read_alike(read, text):
    assert_expected(read(text, name="ratings.json").drop(columns="key", errors="ignore"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINES[:-9], "not valid JSON at line 4"),
        ('{"item": 1, "score": 2, "score": 3}', "two values for the key 'score'"),
        ("[1, 2]", "Record 1 is 1, not an object"),
        ('{"a": [1], "b": [1, 2]}', "differ in length"),
        ('{"gtjax_format": 1}', "gt.load"),
        ('{"a":' * 40 + "1" + "}" * 40, "nested more than 32"),
        ("[" * 100_000, "nested more than 32"),
        ('{"columns": ["a", "a"], "data": [[1, 2]]}', "two values for the key 'a'"),
    ],
    ids=range(8),
)
def test_broken_json_names_the_cause(read, text, message):
    with pytest.raises(gt.DataError, match=message):
        read(text, name="ratings.json")


def test_a_workbook_with_a_title_notes_and_merged_ids(workbook):
    rows = [["Ratings"], [], HEADER, *ROWS]
    assert_expected(gt.read(workbook(notes=[["Exported in May"]], data=rows)))
    assert_expected(gt.read(workbook(data=rows, merge=["A4:A5", "A6:A7"])))


def test_several_sheets_must_be_chosen_or_stacked(workbook):
    path = workbook(first=[HEADER, *ROWS], second=[HEADER, *ROWS[:2]])
    with pytest.raises(gt.DataError, match="several sheets: 'first', 'second'"):
        gt.read(path)
    assert_expected(gt.read(path, sheet="First"))
    assert gt.read(path, sheet="{round}")["round"].tolist() == ["first"] * 4 + ["second"] * 2


@pytest.mark.parametrize("name", ["ratings.xlsx", "ratings.parquet"])
def test_a_damaged_binary_file(read, name):
    with pytest.raises(gt.DataError, match=r"not (a )?readable"):
        read(CLEAN, name=name)


def test_parquet_keeps_its_index_and_the_order_of_levels(tmp_path):
    grade = pd.Categorical(["low", "high", None, "mid"], ["low", "mid", "high"], ordered=True)
    EXPECTED.assign(grade=grade).set_index("item").to_parquet(tmp_path / "ratings.parquet")
    table = gt.read(tmp_path / "ratings.parquet")
    assert_expected(table[HEADER])
    pd.testing.assert_series_equal(table["grade"], pd.Series(grade, name="grade"))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_frames_of_each_library(make):
    assert_expected(gt.read(make(RECORDS)))


def test_columns_of_mixed_values_or_bytes():
    table = gt.read({"image": [b"\xff", b"\xfe"], "score": [1, "N/A"]})
    assert table["image"].nunique() == 2
    np.testing.assert_array_equal(table["score"], [1, np.nan])


def test_a_polars_enum_gives_the_order_of_levels():
    grades = pl.DataFrame({"grade": ["mid", "low", "-"]}, {"grade": pl.Enum(["low", "mid", "-"])})
    grade = gt.read(grades, missing="-")["grade"]
    assert grade.cat.ordered and grade.cat.categories.tolist() == ["low", "mid"]
    assert grade.cat.codes.tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("limit", "value"),
    [("BYTES", 20), ("ROW_BYTES", 4), ("ROWS", 3), ("COLUMNS", 2), ("CELLS", 11)],
)
def test_limits_are_refused_with_their_size(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, f"MAX_{limit}", value)
    with pytest.raises(gt.DataError, match=f"limit (is|of) {value}"):
        read(CLEAN)


def test_reading_a_csv_loads_no_heavy_library(tmp_path):
    (tmp_path / "ratings.csv").write_text(CLEAN, encoding="utf-8")
    script = "import sys, gtjax; gtjax.read(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "ratings.csv"])
    heavy = {b"jax", b"matplotlib", b"pooch", b"python_calamine", b"inspect_ai"}
    assert b"pandas" in loaded.split() and not heavy.intersection(loaded.split())


def test_the_failure_code_of_a_public_panel(shared):
    ratings = shared("hanna_llm.csv")
    scores = ratings.select_dtypes(float)
    assert gt.read(ratings, missing=[-1])[scores.columns].isna().sum().sum() == 174


def test_scores_rounded_to_minus_zero_are_numbers(read):
    assert read("item,score\n1,-0.0\n2,0.0\n3,-0.5\n")["score"].tolist() == [0, 0, -0.5]


@pytest.mark.parametrize(
    ("cell", "label"), [(" b ", "b"), ("", None), ("e\u0308", "ë"), ('"3,5"', "3.5"), ("NA", "NA")]
)
def test_an_odd_label_far_down_is_still_read(read, cell, label):
    last = read("judge,score\n" + "a,1\n" * 500 + f"{cell},2\n")["judge"].iloc[-1]
    assert pd.isna(last) if label is None else last == label


@pytest.mark.parametrize("twin", ["zoe\u0308 b", "zoë\u00a0b", " Zoë b"])
def test_ids_that_look_alike_are_not_two_judges(twin):
    table = {"item": [1, 1, 2, 2], "judge": ["zoë b", twin] * 2, "score": [1, 2, 4, 3]}
    with pytest.raises(gt.DataError, match="spell them alike"):
        gt.fit(table, "score", gt.Design("item", ["judge"]))


def test_a_column_is_found_however_its_accent_was_typed(read):
    assert frames.select(read("item,e\u0301val\n1,2\n"), ["éval"])["éval"].tolist() == [2]


def test_a_header_with_an_unnamed_column_above_labels(read):
    table = read("item,judge,verdict,\nq1,a,pass,x\nq2,a,fail,y\nq3,b,pass,z\n")
    assert table["item"].tolist() == ["q1", "q2", "q3"]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_long_ids_beside_a_gap_stay_apart(make):
    table = make({"item": [2**60, 2**60 + 1, None], "score": [1, 2, 3]})
    assert frames.select(table, ["item"])["item"].nunique() == 2
    assert gt.read(table)["item"].nunique() == 2


def test_an_index_that_repeats_a_column():
    table = EXPECTED.set_index(["item", "judge"]).assign(judge="Bo")
    assert frames.select(table, HEADER)["item"].tolist() == [1, 1, 2, 2]


def test_a_stray_label_among_verdicts_is_the_one_named():
    table = {"item": [1, 1, 2, 2], "judge": [1, 2] * 2, "score": ["pass", "fail", "fail.", "Pass"]}
    with pytest.raises(gt.DataError, match=r"has 'fail\.' \(1 row\)\.\nThe first is row 3"):
        gt.fit(table, "score", gt.Design("item", ["judge"]))
