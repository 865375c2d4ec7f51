import gzip
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_kertest.io import read_gmt

CLEAN = "TNFα, early\tabout\tJUNB\tATF3\nEMPTY\tabout\nHYPOXIA\tabout\tPGK1\tNA\n"
SETS = {"TNFα, early": ["JUNB", "ATF3"], "EMPTY": [], "HYPOXIA": ["PGK1", "NA"]}


def read(content, name="sets.gmt"):
    with TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_gmt(str(path))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.rstrip(), id="no last line end"),
        pytest.param("# version 2, human\n" + CLEAN, id="comment"),
        *(
            pytest.param(CLEAN.replace(old, new), id=name)
            for name, old, new in [
                ("CRLF", "\n", "\r\n"),
                ("CR", "\n", "\r"),
                ("blank lines", "\n", "\n\n \t\t\n"),
                ("padding", "\n", "\t\t\t\n"),
                ("spaces", "\t", "\xa0 \t "),
                ("no-break space", ", ", ",\xa0"),
                ("empty description", "about", ""),
                ("name alone", "EMPTY\tabout", "EMPTY"),
                ("empty cell", "JUNB", "JUNB\t"),
                ("repeated gene", "ATF3", "ATF3\tJUNB"),
                ("quoted name", "TNFα, early", '"TNFα, early"'),
                ("quoted gene", "JUNB", '"JUNB"\t""'),
                ("quoted tab", "about", '"a ""b""\tc"'),
                ("stray quote", "about\t", '"about\t'),
            ]
        ),
    ],
)
def test_same_sets_as_the_clean_file(text):
    assert list(read(text).items()) == list(SETS.items())


def test_gzip():
    assert read(gzip.compress(CLEAN.encode("utf-8-sig")), "sets.gmt.gz") == SETS


labels = st.text('aB1α ,;"#', min_size=1).map(str.strip).filter(bool)


@given(st.dictionaries(labels, st.lists(labels, min_size=2, unique=True), min_size=1))
def test_round_trip_through_spreadsheet_quotes(sets):
    # A label that itself opens a quote is taken for a broken line.
    sets = {name: [f"g{gene}" for gene in genes] for name, genes in sets.items()}
    lines = (
        "\t".join('"' + cell.replace('"', '""') + '"' for cell in [name, "", *genes])
        for name, genes in sets.items()
    )
    assert read("\n".join(lines)) == sets


def test_repeated_names_get_free_suffixes_and_one_warning():
    text = "A\t\tg1\nA\t\tg2\nA_2\t\tg3\nA\t\tg4\n"
    with pytest.warns(UserWarning, match="repeats 1 set name.*'A'") as record:
        sets = read(text)
    assert sets == {"A": ["g1"], "A_3": ["g2"], "A_2": ["g3"], "A_4": ["g4"]}
    assert [warning.filename for warning in record] == [__file__]


@pytest.mark.parametrize(
    "separator, cause", [(",", "commas"), (";", "semicolons"), (" ", "spaces")]
)
@pytest.mark.parametrize(
    "template, line", [("\nA_x_g1_g2", 2), (CLEAN + "A_x_g1", 4), ("A\tx\tg1_g2", 1)]
)
def test_other_separators(separator, cause, template, line):
    with pytest.raises(ValueError, match=f"line {line} .* separated by {cause}, not"):
        read(template.replace("_", separator))


@pytest.mark.parametrize(
    "content, name, message",
    [
        ("\n\n", "a.gmt", "holds no gene sets"),
        ("JUNB\nATF3\n", "a.gmt", "line 1 .* has no tab"),
        (CLEAN + "\tabout\tJUNB", "a.gmt", "line 4 .* has no name"),
        ('A\t"two\nlines"\tJUNB', "a.gmt", "line 1 .* ends inside quotes"),
        (CLEAN.encode("utf-16"), "a.gmt", "not UTF-8"),
        (gzip.compress(CLEAN.encode()), "a.gmt", "end its name in '.gz'"),
        (gzip.compress(CLEAN.encode())[:-9], "a.gz", "not a complete gzip file"),
        (CLEAN, "a.gz", "not a complete gzip file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_unreadable_file(content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_path_is_not_a_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.gmt"):
        read_gmt(tmp_path / "absent.gmt")
    with pytest.raises(TypeError, match="path must be a string or a Path, got dict"):
        read_gmt(SETS)


def test_file_saved_by_a_spreadsheet(shared):
    with pytest.warns(UserWarning, match="repeats 16 set name"):
        sets = read_gmt(shared / "data/genes/brain_quirky.gmt")
    assert len(sets) == 918
    assert sum(not genes for genes in sets.values()) == 36
    for name, genes in sets.items():
        assert all(genes) and len(set(genes)) == len(genes)
        assert '"' not in name[0] + name[-1] + "".join(genes)
        # Quotes inside a name are its own; only their doubling is the spreadsheet's.
        assert '""' not in name


@pytest.mark.parametrize(
    "name, n_sets", [("hallmark", 50), ("go_biological_process", 6036)]
)
def test_published_collections(shared, name, n_sets):
    assert len(read_gmt(shared / f"data/genes/{name}.gmt")) == n_sets


SYMBOLS = {"A": ["TP53", "MYC", "JUN"], "B": ["MYC", "EGFR", "TP53"], "C": ["JUN"]}


def lines(sets, description=("",), weight=""):
    return "\n".join(
        "\t".join([name, *description, *(gene + weight for gene in genes)])
        for name, genes in sets.items()
    )


@pytest.mark.parametrize(
    "text",
    [
        *(lines(SYMBOLS, weight=weight) for weight in (",1.0", ",-2.5e-3", ",1")),
        lines(SYMBOLS, description=()),
        lines(SYMBOLS, description=(), weight=",1.0"),
        *(lines(SYMBOLS, [text]) for text in ("NA", "WP12", "GO:01", "Some text")),
        *(
            f"{heading}\n{lines(SYMBOLS)}"
            for heading in (
                "Pathways",
                "Our pathways, May 2024\t\t\t\n\t\t\t\nSecond draft",
                "Pathways\nName\tDescription\tGenes",
                "set_name\tsource\tgene1\tgene2",
            )
        ),
    ],
)
def test_weights_headings_and_missing_descriptions(text):
    assert read(text) == SYMBOLS


def test_commas_in_the_names_of_metabolites_stay():
    sets = {"A": ["fructose 1,6", "PI(3,4,5)P3", "1,2-diol"], "B": ["2,3"]}
    assert read(lines(sets)) == read(lines(sets, weight=",1.0")) == sets


def test_a_description_may_repeat_the_gene_in_the_name():
    text = "MYC_targets\tMYC\tJUN\tTP53\nJUN_targets\tJUN\tMYC\tEGFR"
    assert read(text) == {
        "MYC_targets": ["JUN", "TP53"],
        "JUN_targets": ["MYC", "EGFR"],
    }


@pytest.mark.parametrize(
    "text, message",
    [
        ("A\tTP53\tMYC\tJUN\nB\tEGFR\tKRAS", "'TP53' in line 1, look like genes"),
        ("A\t7157\t4609\t1\nB\t1\t3845", "'7157' in line 1, look like genes"),
        ("A\tx\t7157,4609", "separated by commas"),
        ("D,x,MYC,JUN\n" + lines(SYMBOLS), "line 1 .* separated by commas"),
        ("A\t\tg1\nB\t\tg\0", "line 2 has a NUL"),
        (lines(SYMBOLS).encode("utf-16-le"), "line 1 has a NUL"),
    ],
)
def test_ambiguous_or_damaged_text(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
