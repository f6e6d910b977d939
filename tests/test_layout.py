import ast

LAYERS = [
    "version", "errors", "ranks", "stopping", "checkpoints", "grants", "kernel_cache", "compiler",
    "compiled", "machine", "progress", "linalg", "io", "config", "pedigree", "genomic",
    "simulation", "chains", "model", "equations", "engines", "results", "inference", "merit",
    "report", "blupf90", "jobs", "preparation", "evaluation", "qtl", "running", "checking",
    "pedigree_analysis", "starter", "prediction", "validation", "planning", "releases",
    "selection", "cli",
]  # fmt: skip


def test_imports_run_one_way(root):
    for path in (root / "genevalcli").rglob("[!_]*.py"):
        own = LAYERS.index(path.relative_to(root / "genevalcli").parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("genevalcli."):
                assert LAYERS.index(node.module.split(".")[1]) <= own, f"{path}: {node.module}"
