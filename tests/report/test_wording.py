import re

import pytest

from skipjax import measures
from skipjax._common.shown_tables import Table, rows_to_csv, to_csv
from skipjax._common.wording import p_value, significant, some
from skipjax.cli.output import print_table
from skipjax.plots import shortened
from skipjax.report import glossary


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0.0381, "0.0381"), (0.15, "0.150"), (99.99, "100"), (12345.6, "12,300"), (0, "0"), (-2.5e12, "-2.50e+12")],
)
def test_three_significant_digits(value, shown):
    assert significant(value) == shown


def test_p_values_and_long_lists_are_cut_short():
    assert [p_value(p) for p in (3e-9, 0.0123, float("nan"))] == ["3e-09", "0.012", "n/a"]
    assert (some("abcd", 2), some("ab", 2)) == ("a, b and 2 more", "a, b")


def test_a_carriage_return_starts_no_row():
    assert rows_to_csv([["a\r=1", "\t=2"]]) == '"a\n=1",\'\t=2\n'


def test_a_page_defines_the_terms_that_it_uses_and_those_that_they_use():
    linker = glossary.Linker()
    linked = linker.link("<b> pbgc, loss gap, 1,1,1(4) and R; a distance in data.validation_size or runs/R.png")
    assert re.findall(r">([^<]+)</a>", linked) == ["pbgc", "loss gap", "1,1,1(4)", "R"]
    assert linked.startswith("&lt;b&gt; ")
    defined = {term.name: meaning.striptags() for term, meaning in linker.definitions()}
    assert measures.available()["pbgc"].summary in defined["pbgc"]
    assert {"skip", "weight correlation", "the papers"} < set(defined) and "distance" not in defined


def test_no_definition_rests_on_a_measures_name():
    coded = [name for name in measures.available() if "_" in name or name in ("pb", "pbc", "pbgc", "wc", "sosp")]
    terms = [*glossary.general_terms(), *glossary.measure_terms()]
    assert [term.name for term in terms if set(re.findall(r"\w+", term.meaning)) & set(coded)] == []
    assert {"study", "block", "state", "wiring", "zoo"} < {term.name for term in terms}


def test_a_table_is_saved_as_numbers_with_their_bounds_apart():
    rows = [
        ["007", "+0.43 [+0.16, +0.67]", "56,840 +- 250", "14.3% ± 0.2%", "=a", "3e-09"],
        ["1,000", "constant", "withheld", "n/a", "b", "1"],
    ]
    assert to_csv(Table("t", ["name", "tau", "size", "gain", "kind", "p"], rows)).splitlines() == [
        "name,tau,tau low,tau high,tau note,size,size standard error,size note,gain,gain low,gain high,kind,p",
        "007,0.43,0.16,0.67,,56840,250,,0.143,0.141,0.145,'=a,3e-09",
        '"1,000",,,,constant,,,withheld,,,,b,1',
    ]


def test_terms_have_anchors_of_their_own_and_patterns_without_groups():
    terms = [*glossary.general_terms(), *glossary.measure_terms()]
    assert len({term.anchor for term in terms}) == len(terms)
    assert not any(re.compile(term.pattern).groups for term in terms)


def test_a_wide_table_keeps_every_cell_beside_its_name_in_100_columns(capsys):
    cells = [f"{number}.000 [0.000, 9.000]" for number in range(9)]
    print_table(Table("wide", ["name", *"abcdefghi", "why"], [["first", *cells, "a long reason " * 12]]))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 100 and " ".join(lines).count("reason") == 12
    assert all(any(line.startswith("first") and cell in line for line in lines) for cell in cells)


def test_a_long_label_keeps_its_topology():
    label = shortened("decorrelation=0.0001 weight_decay=0.003 residual")
    assert len(label) == 40 and label.startswith("decorrelation") and label.endswith(" residual")
