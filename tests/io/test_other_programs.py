"""NET, XMLBIF and XDSL: other programs' files load completely or are rejected, and those programs read our files."""

import gzip
import re
import sys
from itertools import product

import numpy as np
import pyagrum as gum
import pytest

import hbnlib as hb
from hbnlib.io.networks import files, parsing

pytestmark = pytest.mark.filterwarnings("error")

NET = r"""% Købing's clinic
net { HR_Desc = "braces } and \"quotes\"; 5% of it"; }
node A {
  % states = ("no" "yes");
  states = ("yes" "no");
}
discrete node lymph_node { label = "the node in question"; states = ("very low" ">5%"); }
node B { states = ("" ""); subtype = interval; state_values = (0 1.5 3); }
potential (A) { data = (0.2 0.8); }
potential (lymph_node | A) { data = ((1 3)   % A=yes
                                     (1 1)); experience = (4 2); }
potential (B | A lymph_node) { data = (((0.999999997 3e-9) (0.5 0.5)) ((0.25 0.75) (0 1))); }
"""
XMLBIF = """<?xml version="1.0" encoding="ISO-8859-1"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> <!ATTLIST VARIABLE TYPE (nature|decision|utility) "nature"> ]>
<BIF VERSION="0.3"><NETWORK><NAME>n</NAME>
<VARIABLE><NAME>A</NAME><OUTCOME>sí</OUTCOME><OUTCOME>no</OUTCOME><PROPERTY>position = (1, 2)</PROPERTY></VARIABLE>
<VARIABLE TYPE="nature"><NAME> B </NAME><OUTCOME>&lt;5</OUTCOME><OUTCOME>more</OUTCOME></VARIABLE>
<DEFINITION><FOR>B</FOR><GIVEN>A</GIVEN><TABLE>0.1 0.9 <!-- A = no --> 0.4 0.6</TABLE></DEFINITION>
<DEFINITION><FOR>A</FOR><TABLE>0.2 0.8</TABLE></DEFINITION>
</NETWORK></BIF>"""
XDSL = """<smile version="1.0" id="n"><nodes>
<cpt id="A"><state id="a0"/><state id="a1"/><state id="a2"/><probabilities>0.2 0.3 0.5</probabilities></cpt>
<cpt id="B"><state id="b0"/><state id="b1"/><probabilities>0.4 0.6</probabilities></cpt>
<deterministic id="D"><state id="yes"/><state id="no"/><parents>A B</parents>
  <resultingstates>yes no no no yes yes</resultingstates></deterministic>
<noisymax id="N"><state id="high"/><state id="low"/><state id="none"/><parents>A B</parents>
  <strengths>1 2 0 0 1</strengths>
  <parameters>0.7 0.2 0.1  0.3 0.3 0.4  0 0 1  0.5 0.1 0.4  0 0 1  0.01 0.04 0.95</parameters></noisymax>
</nodes></smile>"""
SAMPLES = {"net": NET, "xmlbif": XMLBIF, "xdsl": XDSL}


@pytest.fixture
def load(tmp_path):
    def load(suffix, text):
        (path := tmp_path / f"n.{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode("latin-1"))
        return hb.load(path)

    return load


def generate_network():
    """Return a random network that lists children before their parents and has one probability near zero."""
    states = {"child": ["u", "v"], "lymph_node": ["x", "y", "z"], "b": ["no", "yes"], "c": ["p", "q", "r", "s"]}
    parents = {"child": ["c", "lymph_node", "b"], "b": ["c"]}
    rng = np.random.default_rng(0)
    tables = {v: rng.dirichlet([1] * len(states[v]), [len(states[p]) for p in parents.get(v, [])]) for v in states}
    return hb.Network.from_tables(states, parents, tables | {"lymph_node": [3e-9, 0.5, 0.5 - 3e-9]})


def get_pyagrum_table(model, node, parents):
    names = model.cpt(node).names[::-1]
    return np.array(model.cpt(node).tolist()).transpose([names.index(member) for member in (*parents, node)])


def test_load_net_with_comments_strings_and_counts(load):
    net = load("net", NET)
    assert net.states == {"A": ("yes", "no"), "lymph_node": ("very low", ">5%"), "B": ("0 - 1.5", "1.5 - 3")}
    assert net.tables["lymph_node"].tolist() == [[0.25, 0.75], [0.5, 0.5]]
    assert net.tables["B"][..., 1].tolist() == [[3e-9, 0.5], [0.75, 1]]


@pytest.mark.parametrize("suffix", ["xmlbif", "bifxml", "xml"])
def test_load_xmlbif_uses_declared_encoding(load, suffix):
    net = load(suffix, XMLBIF)
    assert net.states == {"A": ("sí", "no"), "B": ("<5", "more")}
    assert net.tables["B"].tolist() == [[0.1, 0.9], [0.4, 0.6]]


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "UTF-8", "UTF-16"])
def test_load_xmlbif_multibyte_encoding(load, encoding):
    text = XMLBIF.replace("ISO-8859-1", encoding).replace("sí", "雨")
    assert load("xml", text.encode(encoding)).states["A"] == ("雨", "no")


@pytest.mark.parametrize("version", ["", ' VERSION="0.2"'])
def test_load_xmlbif_version_0_2(load, version):
    text = XMLBIF.replace(' VERSION="0.3"', version).replace("DEFINITION", "PROBABILITY").replace("OUTCOME", "VALUE")
    text = text.replace("0.1 0.9 <!-- A = no --> 0.4 0.6", "0.1 0.4 0.9 0.6")
    assert load("xml", text).tables["B"].tolist() == [[0.1, 0.9], [0.4, 0.6]]


@pytest.mark.parametrize("entry", ["(x) 0.9, 0.1;", "default 0.9, 0.1;", "table 0.2, 0.2, 0.8, 0.8;"])
@pytest.mark.parametrize("template", ["table 0.5, 0.5, 0.5, 0.5; {}", "{} table 0.5, 0.5, 0.5, 0.5;"])
def test_load_bif_rejects_entry_beside_table(load, template, entry):
    variables = "variable a { type discrete [2] {x, y}; } variable b { type discrete [2] {u, v}; }"
    text = f"{variables} probability (a) {{ table 0.5, 0.5; }} probability (b | a) {{ {template.format(entry)} }}"
    with pytest.raises(ValueError, match="'b' has a 'table' entry and other entries"):
        load("bif", text)


@pytest.mark.parametrize("name", ["class", "utility", "decision", "continuous"])
def test_save_net_escapes_reserved_name(name, tmp_path):
    states = {name: [name, "other"], f"{name}_": ["x", "y"]}
    tables = {name: [0.2, 0.8], f"{name}_": [[0.1, 0.9], [0.4, 0.6]]}
    network = hb.Network.from_tables(states, {f"{name}_": [name]}, tables)
    path = tmp_path / "n.net"
    network.save(path)
    assert not re.search(rf'(?<!")\b{name}\b', path.read_text())
    assert gum.loadBN(str(path)).size() == 2
    loaded = hb.load(path)
    assert (loaded.states, loaded.parents) == (network.states, network.parents)
    assert {node: table.tolist() for node, table in loaded.tables.items()} == tables


def test_load_xdsl_expands_deterministic_and_noisy_max_nodes(load):
    net = load("xdsl", XDSL)
    assert net.tables["D"][..., 0].tolist() == [[1, 0], [0, 0], [1, 1]]
    by_a = [[0, 0, 1], [0.7, 0.2, 0.1], [0.3, 0.3, 0.4]]
    by_b = [[0.5, 0.1, 0.4], [0, 0, 1]]
    leak = [0.01, 0.04, 0.95]
    expected = np.zeros((3, 2, 3))
    for a, b, i, j, k in product(range(3), range(2), range(3), range(3), range(3)):
        expected[a, b, min(i, j, k)] += by_a[a][i] * by_b[b][j] * leak[k]
    np.testing.assert_allclose(net.tables["N"], expected, atol=1e-15)


@pytest.mark.parametrize("suffix", ["net", "xmlbif", "xml", "bifxml.gz", "xdsl"])
def test_save_round_trips_full_precision(suffix, tmp_path):
    net = generate_network()
    net.save(tmp_path / f"n.{suffix}")
    loaded = hb.load(tmp_path / f"n.{suffix}")
    assert (loaded.states, loaded.parents) == (net.states, net.parents)
    assert all(np.array_equal(loaded.tables[node], net.tables[node]) for node in net.nodes)


@pytest.mark.parametrize("suffix", ["bif", "net", "bifxml"])
def test_save_and_load_interoperate_with_pyagrum(suffix, tmp_path):
    net = generate_network()
    path = str(tmp_path / f"n.{suffix}")
    net.save(path)
    gum.saveBN(pyagrum_model := gum.loadBN(path), path)
    loaded = hb.load(path)
    for node, parents in net.parents.items():
        assert pyagrum_model.variable(node).labels() == net.states[node] == loaded.states[node]
        np.testing.assert_allclose(get_pyagrum_table(pyagrum_model, node, parents), net.tables[node], rtol=1e-6)
        np.testing.assert_allclose(
            get_pyagrum_table(pyagrum_model, node, loaded.parents[node]), loaded.tables[node], rtol=1e-5
        )


def test_save_xdsl_uses_smile_parent_order(tmp_path):
    from pgmpy.readwrite import XDSLReader

    net = generate_network()
    path = str(tmp_path / "n.xdsl")
    net.save(path)
    pgmpy_network = hb.Network.from_pgmpy(XDSLReader(path).get_model())
    pyagrum_model = gum.loadBN(path)
    for node, parents in net.parents.items():
        np.testing.assert_allclose(pgmpy_network.tables[node], net.tables[node])
        np.testing.assert_allclose(
            get_pyagrum_table(pyagrum_model, node, parents[::-1]).ravel(), net.tables[node].ravel()
        )
    gum.saveBN(pyagrum_model, path)
    with pytest.raises(ValueError, match="pyAgrum wrote it"):
        hb.load(path)


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        ("net", "node B", "decision B", "line 8: .*'B' is of type 'decision'"),
        ("net", "node B", "continuous node B", "'B' is of type 'continuous'"),
        ("net", "node B", "utility B", "'B' is of type 'utility'"),
        ("net", "node B", "node A", "'A' is declared twice"),
        ("net", "data = (0.2 0.8)", "model_data = (Distribution(1, 4))", "'A' has no data"),
        ("net", "(0.2 0.8)", "(0.2 0.7 0.1)", "has 3 numbers; expected 2"),
        ("net", "(0.2 0.8)", "(0 0)", "sum to 0"),
        ("net", "(0.2 0.8)", "(-2 -8)", "not a probability"),
        ("net", "potential (A) { data = (0.2 0.8); }", "", "'A' has no table"),
        ("net", "very low", "très bas", "not UTF-8"),
        ("net", "net {", "class c { net {", "a class cannot be read"),
        ("xmlbif", 'TYPE="nature"', 'TYPE="decision"', "'B' is of type 'decision'"),
        ("xmlbif", "0.4 0.6", "0.4 1", "'B' given A='no' sum to 1.4"),
        ("xmlbif", "<FOR>A", "<FOR>B", "'B' has two tables"),
        ("xmlbif", "<GIVEN>A", "<GIVEN>C", "Unknown node 'C'"),
        ("xmlbif", "DEFINITION", "PROBABILITY", "<PROBABILITY> is not supported inside <NETWORK> in XMLBIF 0.3"),
        ("xmlbif", "<FOR>A", "<ENTRY>1 0</ENTRY><FOR>A", "<ENTRY> is not supported"),
        ("xmlbif", "ISO-8859-1", "no-such-codec", "unknown encoding"),
        ("xmlbif", "BIF", "html", "not XMLBIF"),
        ("xdsl", "deterministic", "decision", "'D' is of type 'decision'"),
        ("xdsl", "deterministic", "utility", "'D' is of type 'utility'"),
        ("xdsl", "noisymax", "equation", "'N' is of type 'equation'"),
        ("xdsl", 'id="B"', 'id="B" dynamic="plate"', "'B' is of type 'temporal'"),
        ("xdsl", "yes no no", "yes no maybe", "'D' needs one of its own states"),
        ("xdsl", "1 2 0 0 1", "1 1 0 0 1", "strengths of 'N'"),
    ],
)
def test_load_rejects_invalid_or_unsupported_content(load, suffix, old, new, message):
    with pytest.raises(ValueError, match=f"Cannot load .*{message}"):
        load(suffix, SAMPLES[suffix].replace(old, new))


def test_load_rejects_xml_entities(load, tmp_path):
    (other := tmp_path / "other.txt").write_text('<!ENTITY e "secret">')
    nested_entities = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{i + 1} "&e{i};&e{i};">' for i in range(40))
    for doctype in (f"[{nested_entities}]", f'[<!ENTITY e SYSTEM "{other.as_uri()}">]', f'SYSTEM "{other.as_uri()}"'):
        with pytest.raises(ValueError, match="XML entity"):
            load("xmlbif", re.sub(r"\[.*\]", doctype, XMLBIF).replace("more", "&e;"))
    with pytest.raises(ValueError, match="over 100 attributes"):
        load("xmlbif", XMLBIF.replace("]>", "".join(f'<!ATTLIST NAME a{i} CDATA "x">' for i in range(101)) + "]>"))
    with pytest.raises(ValueError, match="not supported inside"):
        load("xmlbif", XMLBIF.replace("<NAME>n</NAME>", "<a>" * 100_000 + "</a>" * 100_000))


def test_load_enforces_size_limits(load, monkeypatch):
    with pytest.raises(ValueError, match="The table of 'D' would have"):
        load("xdsl", XDSL.replace("A B", "A B " * 20))
    monkeypatch.setattr(parsing, "MAX_CELLS", 20)
    with pytest.raises(ValueError, match="over 20 cells"):
        load("xdsl", XDSL)
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="over 1,000 bytes"):
        load("net.gz", gzip.compress(b" " * 2000))


@pytest.mark.parametrize("suffix", ["bif", *SAMPLES])
def test_load_mutated_file_raises_only_value_error(load, suffix, tmp_path):
    hb.Network.from_tables({"a b": [1, 2], "c": ["x", "y"]}, {"c": ["a b"]}, {"a b": [1, 0], "c": np.eye(2)}).save(
        tmp_path / "s.bif"
    )
    tokens = re.findall(r"\w+|\W", SAMPLES.get(suffix) or (tmp_path / "s.bif").read_text())
    replacements = [*tokens, *["", "", "nan", "inf", "-1", "1e999", "1e308", "9" * 30, "\0", "\xff", '"', "\\"] * 5]
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(500):
        mutated = list(tokens)
        for index in rng.integers(len(tokens), size=rng.integers(1, 3)):
            mutated[index : index + rng.choice([0, 1, 1, 9])] = [replacements[rng.integers(len(replacements))]]
        try:
            net = load(suffix, "".join(mutated))
        except ValueError:
            rejected_count += 1
        else:
            assert all(np.allclose(table.sum(axis=-1), 1) for table in net.tables.values())
    assert 250 < rejected_count < 500


@pytest.mark.parametrize(
    ("feature", "call"),
    [
        ("Network.to_pgmpy", lambda network: network.to_pgmpy()),
        ("Network.from_pgmpy", hb.Network.from_pgmpy),
        ("'pgmpy-pc'", lambda network: hb.experiments.run({}, ["pgmpy-pc"])),
    ],
)
def test_require_pgmpy_not_installed(feature, call, monkeypatch):
    monkeypatch.setitem(sys.modules, "pgmpy", None)
    network = hb.datasets.network("asia")
    with pytest.raises(ModuleNotFoundError, match=f"{feature} requires pgmpy.*Python 3.14"):
        call(network)
