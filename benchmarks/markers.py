"""What marker effects, their tests, `geneval predict` and simulated genotypes cost."""

from collections.abc import Iterator

from genomic_populations import genomic_population
from harness import GENEVAL, Bench, Row, table, timed

MARKERS = 50_000
FILES = {"data": "records.csv", "genotypes": "genotypes.bed"}


@table("Marker job", "Animals", "Genotyped", "Seconds")
def marker_jobs(bench: Bench) -> Iterator[Row]:
    """For effects and tests, the seconds are those of the run's `results` stage."""

    def results_stage(animals: int, genotyped: int, *changes: str) -> Row:
        folder = genomic_population(bench, animals, genotyped, MARKERS)
        files = [f"{key}={folder / name}" for key, name in FILES.items()]
        single_step = "model.random.animal.relationship=single-step"
        _, record = bench.geneval(bench.config(animals, 1, "blup"), *files, single_step, *changes)
        return f"{animals:,}", f"{genotyped:,}", f"{record['seconds']['results']:.1f}"

    yield "Effects, windows and exact tests", *results_stage(20_000, 5000, "markers.tests=exact")
    yield "Effects and windows", *results_stage(100_000, 20_000, "blup.reliability=none")
    bed = genomic_population(bench, 100_000, 20_000, MARKERS) / "genotypes.bed"
    seconds, _ = timed(*GENEVAL, "predict", bench.work / "results", bed, "-o", bench.work / "new")
    yield "`geneval predict`", "", "20,000", f"{seconds:.1f}"
    sizes = ("--animals", 100_000, "--genotyped", 20_000, "--markers", MARKERS)
    seconds, _ = timed(*GENEVAL, "simulate", *sizes, "--force", "-o", bench.work / "simulated")
    yield "`geneval simulate`", "100,000", "20,000", f"{seconds:.1f}"
