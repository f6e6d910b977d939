import pytest

import genevalcli
from genevalcli import InputError
from genevalcli.config.keys import short_key_at
from genevalcli.config.loading import load_config

CONFIG = """\
pedigree: pedigree.csv
data: records.csv
model:
  traits: [y]
  fixed: [sex]
  random:
    animal: {relationship: pedigree, variance: 1}
  residual: {variance: 2}
method: blup
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "pedigree.csv").write_text("animal,sire,dam\n1,0,0\n2,1,0\n3,1,0\n")
    (tmp_path / "records.csv").write_text("animal,sex,y,z\n1,M,4,1\n2,M,5,3\n3,F,7,2\n")

    def write(old="", new=""):
        assert old in CONFIG
        (tmp_path / "config.yaml").write_text(CONFIG.replace(old, new, 1) if old else CONFIG + new)
        return tmp_path / "config.yaml"

    return write


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fixed:", "fixd:", "line 5: 'fixd' is not a key under `model`. Did you mean 'fixed'?"),
        (
            "method:",
            "Method:",
            "line 9: 'Method' is not a key at the top level. Did you mean 'method'?",
        ),
        ("  fixed: [sex]", "  method: reml", "line 5: 'method' .* It belongs at the top level"),
        ("fixed:", "positive:", "line 5: .* belongs under `model.traits.curve.parameters.NAME`"),
        ("relationship:", "relationshp:", "line 7: .* Did you mean 'relationship'?"),
        ("", "method: reml\n", "line 10: the key 'method' is repeated; .* line 9"),
        ("method: blup", "method: rmel", "line 9: `method` cannot be 'rmel'. Did you mean 'reml'?"),
        ("method: blup", "", "`method` is required"),
        (
            "",
            "gibbs:\n  chains: two\n",
            "line 11: `gibbs.chains` cannot be 'two'. Give a whole number",
        ),
        ("", "gibbs: {thin: 0}\n", "line 10: .*greater than or equal to 1"),
        ("", "gibbs: {iterations: 100, burn_in: 100}\n", "line 10: .*leave under 4 draws"),
        ("", "blup: {solver: pcg, reliability: exact}\n", "line 10: exact reliabilities need"),
        ("[y]", "[yy]", "line 4: .* has no column 'yy'. Did you mean 'y'?"),
        ("[y]", "[]", "line 4: `model.traits` is empty"),
        ("[y]", "[y, y]", "line 4: 'y' is listed twice"),
        ("[sex]", "[sex, y]", "line 5: 'y' cannot explain itself"),
        ("[sex]", "[{term: sex, traits: [z]}]", "line 5: 'z' is not in `model.traits`"),
        ("[sex]", "[sex", "line 5: .* brackets"),
        ("  fixed", "\tfixed", "line 5: .*spaces, not tabs"),
        ("pedigree: pedigree.csv\n", "", "line 6: the effect 'animal' needs a pedigree"),
        ("relationship: pedigree, ", "", "line 1: no effect uses the pedigree"),
        ("records.csv", "recods.csv", "does not exist. Did you mean 'records.csv'?"),
        (", variance: 1", "", "line 7: `method: blup` needs the variance of 'animal'"),
        ("variance: 2", "variance: -2", "line 8: .*smallest eigenvalue is -2"),
        ("variance: 2", "variance: .inf", "line 8: .*Give a number"),
        ("variance: 2", "variance: [[2, 1], [1, 2]]", "line 8: .*Give one number"),
        (
            "relationship: pedigree",
            "relationship: dominance, distribution: student-t, df: 4",
            "line 7: heavy tails belong to independent levels",
        ),
        ("", "a: &a [*a]\n", "nested 20 deep"),
    ],
)
def test_a_fault_gets_its_line_and_a_remedy(config, old, new, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(config(old, new))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [("[[1, 2], [2, 1]]", "smallest eigenvalue is -1"), ("[[1, 0.2], [0.3, 1]]", "not symmetric")],
)
def test_impossible_matrices_are_refused(config, matrix, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(
            config(), overrides=["model.traits=[y,z]", f"model.random.animal.variance={matrix}"]
        )


def test_dominance_needs_dams(config):
    with pytest.raises(InputError, match="kind=sire-mgs: dominance needs both parents"):
        load_config(
            config("relationship: pedigree", "relationship: dominance"), ["pedigree.kind=sire-mgs"]
        )


def test_overrides_reach_nested_keys_lists_and_short_forms(config):
    settings = [
        "gibbs.chains=2",
        "model.fixed.0=herd",
        "data.keep=y > 4",
        "model.random.pe={column: animal}",
    ]
    loaded = load_config(config(), settings).config
    assert (loaded.gibbs.chains, loaded.model.fixed[0].term) == (2, "herd")
    assert (loaded.data.file, loaded.data.keep) == ("records.csv", "y > 4")
    assert loaded.model.random["pe"].column == "animal"


def test_overrides_never_discard_a_short_form(config):
    model = load_config(
        config(), ["model.fixed.0.missing=error", "model.traits.0.split_by=z"]
    ).config.model
    assert (model.fixed[0].term, model.traits[0].name) == ("sex", "y")
    with pytest.raises(InputError, match="which has no keys"):
        load_config(config(), ["model.residual.weights=z", "model.residual.weights.y=x"])


@pytest.mark.parametrize(
    ("key", "short_for"),
    [
        ("data.1", "file"),
        ("genotypes.weights", "file"),
        ("model.residual.ar1", "column"),
        ("model.major_gene.genotypes", "file"),
        ("model.random.data.maternal", "column"),
        ("model.traits.0.curve.parameters.A", "start"),
        ("model.traits.0.curve.parameters", None),
        ("model.random.animal.traits", None),
        ("model.random.data", None),
    ],
)
def test_the_schema_says_what_a_plain_value_is_short_for(key, short_for):
    steps = tuple(int(step) if step.isdecimal() else step for step in key.split("."))
    assert short_key_at(steps) == short_for


def test_yaml_does_not_reinterpret_text(config):
    path = config("data: records.csv", "data: {file: records.csv, missing: [no, 007, null, 1e3]}")
    loaded = load_config(path, ["model.residual.variance=1e-3", "report=no"]).config
    assert loaded.data.missing == ["no", "007", "null", "1e3"]
    assert (loaded.model.residual.variance, loaded.report) == ([[0.001]], False)


def test_an_alias_bomb_is_refused(config):
    lines = ["a0: &a0 [x, x]"] + [
        f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 15)
    ]
    with pytest.raises(InputError, match="100,000 values"):
        load_config(config("", "\n".join(lines)))
