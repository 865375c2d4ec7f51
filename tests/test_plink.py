"""Genotypes and regions from files, and the matching of samples."""

import gzip
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_kertest import FeatureSetScan, KernelAssociationTest, KernelSearchCV
from sklearn_kertest._data.genotypes import BedFile
from sklearn_kertest.io import read_plink, read_regions
from sklearn_kertest.kernels import Gaussian, Linear, Variants
from sklearn_kertest.plot import SearchDisplay

N = 203


def write_plink(stem, calls, samples=None, variants=None):
    """By PLINK's description of the format: two bits a call, from the lowest."""
    n, m = calls.shape
    codes = np.select([calls == 2, calls == 1, calls == 0], [0, 2, 3], 1).T
    codes = np.pad(codes, [(0, 0), (0, -n % 4)]).reshape(m, -1, 4)
    packed = (codes << np.arange(0, 8, 2)).sum(axis=2).astype(np.uint8)
    samples = samples or [f"f{i} s{i}" for i in range(n)]
    variants = variants or [
        f"{1 + j // 20}\tv{j}\t0\t{10 * j + 1}\tA\tC" for j in range(m)
    ]
    stem.with_name(f"{stem.name}.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    stem.with_name(f"{stem.name}.fam").write_text(
        "".join(f"{s} 0 0 0 -9\n" for s in samples)
    )
    stem.with_name(f"{stem.name}.bim").write_text("\n".join(variants))
    return read_plink(stem)


@pytest.fixture
def calls(rng):
    values = rng.binomial(2, 0.05, (N, 40)).astype(float)
    return np.where(rng.random(values.shape) < 0.02, np.nan, values)


@pytest.fixture
def genotypes(tmp_path, calls):
    return write_plink(tmp_path / "study.v2", calls)


@pytest.fixture
def traits(rng, calls):
    y = rng.normal(size=N) + 0.5 * np.nan_to_num(calls[:, 2])
    index = pd.Index([f"s{i}" for i in range(N)], name="IID")
    return pd.DataFrame({"y": y, "age": rng.normal(size=N)}, index=index)


def fitted(X, y, kernel=None, **metadata):
    return KernelAssociationTest(kernel, random_state=0).fit(X, y, **metadata)


def test_calls_and_names(tmp_path, calls, genotypes):
    for name in "study.v2.bed", "study.v2.fam":
        assert_array_equal(read_plink(tmp_path / name), calls)
    assert genotypes.samples[7] == "s7" and genotypes.variants[7] == "v7"
    some = pickle.loads(pickle.dumps(genotypes[5:9, genotypes.chromosomes == "2"]))
    assert_array_equal(some[["s8", "s5"], ["v30", "v21"]], calls[[8, 5]][:, [30, 21]])
    with pytest.raises(KeyError, match="no variant named 'v1'"):
        some[:, ["v1"]]


def test_variants_without_a_name_of_their_own(tmp_path, calls):
    lines = ["1 . 0 5 A C", "1 rs1 0 6 A C", "1 rs1 0 6 T C", "1 . 0 5 A C"]
    found = write_plink(tmp_path / "a", calls[:, :4], variants=lines).variants
    assert found.tolist() == ["1:5:C:A", "rs1", "1:6:C:T", "1:5:C:A_2"]


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        ("bed", lambda data: data[:-9], "cut short"),
        ("bed", lambda data: b"chr1\t1\t2\n", "use read_regions"),
        ("bim", lambda data: b"CHR SNP CM BP A1 A2\n" + data, "line 1 has 'BP'"),
        ("fam", lambda data: data.replace(b" ", b","), "line 1.*needs six"),
    ],
)
def test_damaged_files(tmp_path, genotypes, suffix, change, message):
    path = tmp_path / f"study.v2.{suffix}"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        read_plink(path)


@pytest.mark.parametrize(
    "text",
    [
        "chr2\t0\t100000\tA B\nchrX\t5\t9\tC\n",
        "\ufefftrack name=x\r\n#c\r\n\r\nchr2\t0\t100000\tA B\t0\t+\r\nchrX 5  9 C",
        '"chrom"\t"start"\t"end"\t"name"\n"chr2"\t0\t1e+05\t"A B"\n"chrX"\t5\t9\t"C"\n',
    ],
)
def test_regions(tmp_path, text):
    (tmp_path / "a.bed.gz").write_bytes(gzip.compress(text.encode()))
    expected = {"A B": ("chr2", 0, 100000), "C": ("chrX", 5, 9)}
    assert read_regions(tmp_path / "a.bed.gz") == expected


@pytest.mark.parametrize(
    "line", ["1,5,9,A", "1\t1,500\t1,900\tA", "1\t9\t5\tA", "A\t1"]
)
def test_bad_regions(tmp_path, line):
    (tmp_path / "a.bed").write_text(f"1\t1\t2\tB\n{line}\n")
    with pytest.raises(ValueError, match="line 2"):
        read_regions(tmp_path / "a.bed")


def test_sets_of_regions(tmp_path, genotypes, calls):
    (tmp_path / "a.bed").write_text(
        "chr1 1 21 a\nchr2 200 201 b\nchr2 250 262 b\nchr9 0 99 c\n1 0 1\n"
    )
    assert genotypes.sets(read_regions(tmp_path / "a.bed")) == {
        "a": ["v1", "v2"],
        "b": ["v20", "v25", "v26"],
        "c": [],
        "1:0-1": ["v0"],
    }
    with pytest.raises(ValueError, match=r"\['NC_1'\].*\['1', '2'\]"):
        genotypes.sets({"a": ("NC_1", 0, 9)})
    lines = ["23 x 0 5 A C", "chrM m 0 5 A C"]
    other = write_plink(tmp_path / "b", calls[:, :2], variants=lines)
    assert other.sets({1: ("chrX", 0, 9), 2: ("MT", 0, 9)}) == {1: ["x"], 2: ["m"]}


def test_samples_are_matched_by_id(rng, calls, genotypes, traits):
    traits.iloc[[3, 4], 0], traits.iloc[[4, 5], 1] = np.nan, np.nan
    kept = np.r_[1, 2, 6:N]
    y, age = traits.to_numpy()[kept].T
    expected = fitted(calls[kept], y, Variants(), covariates=age)
    table = pd.concat([traits[1:], traits[:1].rename(index={"s0": "stranger"})])
    table, other = (table.sample(frac=1, random_state=rng) for _ in range(2))
    long = other.reset_index().assign(FID="0")
    for y, covariates in (
        (table["y"], other[["age"]]),
        (long[["FID", "IID", "y"]], long.set_index(["FID", "IID"])["age"]),
        (
            pl.DataFrame({"IID": [*table.index], "y": [*table["y"]]}),
            other.reset_index()[["IID", "age"]],
        ),
    ):
        test = fitted(genotypes, y, covariates=covariates)
        assert test.pvalue_ == expected.pvalue_
        assert_allclose(test.score(genotypes, y, covariates=covariates), expected.snr_)
    summary = " ".join(test.summary().split())
    assert (
        "199 of 203 genotyped; left out: 1 not in y, 2 incomplete in y, 1 inc"
        in summary
    )


def test_numeric_and_repeated_ids(tmp_path, calls, traits):
    y = traits["y"].to_numpy()
    expected = fitted(calls, y, Variants()).pvalue_
    numbered = write_plink(tmp_path / "a", calls, [f"0 {i:04}" for i in range(N)])
    assert fitted(numbered, pd.Series(y).rename_axis("IID")[::-1]).pvalue_ == expected
    for rows in slice(None), slice(190, None):
        with pytest.raises(ValueError, match="row numbers"):
            fitted(numbered, pd.Series(y)[rows])
    family, place = np.divmod(np.arange(N), 3)
    families = write_plink(
        tmp_path / "b", calls, [f"{i // 3} {i % 3}" for i in range(N)]
    )
    table = pd.DataFrame({"FID": family, "IID": place, "y": y})[::-1]
    assert fitted(families, table).pvalue_ == expected
    with pytest.raises(ValueError, match="both FID and IID"):
        fitted(families, table[["IID", "y"]])


def test_ids_that_do_not_match(genotypes, traits):
    with pytest.raises(ValueError, match=r"\['S0', 'S1', 'S2'\].*\['s0', 's1', 's2'\]"):
        fitted(genotypes, traits["y"].rename(str.upper))
    with pytest.raises(ValueError, match="200 rows and no sample IDs"):
        fitted(genotypes, traits["y"].to_numpy()[:200])
    with pytest.raises(
        ValueError, match="covariates has none, so its order is unclear"
    ):
        fitted(genotypes, traits["y"][::-1], covariates=traits["age"].to_numpy()[::-1])


def test_columns_that_only_look_like_ids(calls, genotypes, traits):
    table = traits.assign(id=np.cos(np.arange(N)), FID=np.arange(N) // 2)
    for name, column in ("covariates", "id"), ("clusters", "FID"), ("strata", "FID"):
        expected = fitted(calls, table["y"], Variants(), **{name: table[column]})
        found = fitted(genotypes, table["y"], **{name: table[[column]][::-1]})
        assert found.pvalue_ == expected.pvalue_


def test_displays_and_frames_of_a_file(genotypes, traits):
    search = KernelSearchCV(KernelAssociationTest()).fit(genotypes, traits["y"])
    assert len(SearchDisplay.from_estimator(search).scores) == 5
    plt.close("all")
    scan = FeatureSetScan(sets={"a": ["v2", "v3"]}, alpha=0.999).set_output(
        transform="pandas"
    )
    assert_array_equal(scan.fit_transform(genotypes, traits["y"]), genotypes[:, 2:4])
    with pytest.raises(ValueError, match="no variants"):
        fitted(genotypes[:, []], traits["y"])


def test_kinship_is_matched_too(rng, calls, genotypes, traits):
    family = np.arange(N) // 4
    kinship, y = np.eye(N) + (family == family[:, None]), traits["y"] + np.cos(family)
    expected = fitted(calls[9:], y.values[9:], Variants(), kinship=kinship[9:, 9:])
    order = rng.permutation(N)
    frame = pd.DataFrame(kinship, traits.index, traits.index).iloc[order, order]
    for given in kinship, frame, frame.iloc[::-1], pl.DataFrame(frame.to_dict("list")):
        assert_allclose(fitted(genotypes, y[9:], kinship=given).snr_, expected.snr_)


@pytest.mark.parametrize("kernel", [Linear(), Gaussian()])
def test_other_kernels_get_imputed_calls(calls, genotypes, traits, kernel):
    filled = np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls)
    expected = fitted(filled[:, :9], traits["y"].to_numpy(), kernel).snr_
    assert_allclose(fitted(genotypes[:, :9], traits["y"], kernel).snr_, expected)
    scan = FeatureSetScan(KernelAssociationTest(kernel), {"a": genotypes.variants[:9]})
    assert_allclose(scan.fit(genotypes, traits["y"]).results_["snr"], expected)


@pytest.mark.parametrize("correction", ["fdr_bh", "westfall_young"])
def test_scan_of_a_file(calls, genotypes, traits, correction):
    sets = {k: [f"v{j}" for j in range(k, k + 4 + k // 9)] for k in range(0, 30, 3)}
    test = KernelAssociationTest(n_resamples=999)
    scan = FeatureSetScan(
        KernelSearchCV(test), sets, correction=correction, random_state=0
    )
    y = traits["y"] + 2 * np.nan_to_num(calls[:, 1])
    found = [scan.set_params(n_jobs=k).fit(genotypes, y).results_ for k in (2, 1)]
    selected = scan.transform(genotypes)
    assert selected.variants.tolist() == scan.get_feature_names_out().tolist()
    assert "v1" in selected.variants and "203 of 203" in scan.summary()
    frame = pd.DataFrame(calls, traits.index, genotypes.variants)
    expected = (
        scan.set_params(estimator__estimator__kernel=Variants()).fit(frame, y).results_
    )
    for results in found:
        for name in "pvalue", "pvalue_adjusted", "n_carriers", "leading":
            assert_array_equal(results[name], expected[name])


def test_a_scan_never_reads_the_whole_file(tmp_path, rng, monkeypatch):
    genotypes = write_plink(tmp_path / "a", rng.binomial(2, 0.1, (40, 12000)))
    sizes, read = [], BedFile.cells
    monkeypatch.setattr(
        BedFile, "cells", lambda f, c: sizes.append(len(c)) or read(f, c)
    )
    sets = dict(enumerate(genotypes.variants[:9000].reshape(-1, 100)))
    test = KernelAssociationTest(method="permutation", n_resamples=9)
    FeatureSetScan(test, sets).fit(genotypes, rng.normal(size=40))
    assert max(sizes) <= 4096 and sum(sizes) < 9100
