"""The latent parts of the residuals, given which the model is linear and normal."""

import math

import numpy as np

from genevalcli.compiled import kernel
from genevalcli.engines.segregation.blocks import follow, shift_block
from genevalcli.engines.segregation.peeling import Animals, Locus
from genevalcli.engines.segregation.shapes import CORE_REACH, REACH, Density, far_out, looked_up
from genevalcli.model.segregation.form import Families


@kernel
def draw_residuals(
    families: Families,
    animals: Animals,
    locus: Locus,
    density: Density,
    generator: np.random.Generator,
) -> None:
    """Draw each residual's offset and weight, which leave normal `errors` with known `precisions`.

    Then shift each pivot with its block, which single-site steps would be slow to do.
    """
    parts, errors, precisions, df = animals.parts, animals.errors, animals.precisions, density.df
    for i in range(len(families.level)):
        value = animals.polygenic[i] + locus.values[animals.copies[i]]
        for at in range(families.record_starts[i], families.record_starts[i + 1]):
            scale = locus.inverse_scales[families.residual_class[at]]
            x = (animals.net[at] + animals.change[at] - families.loading[at] * value) * scale
            near, total = abs(x) < REACH - 1, 0.0
            if not near:
                far_out(density, x, parts)
            for part in range(len(density.offsets)):
                if near:
                    core = looked_up(density.core, CORE_REACH, x - density.offsets[part])
                    parts[part] = density.chances[part] * core
                total += parts[part]
                parts[part] = total
            point, chosen = generator.random() * total, 0
            for part in range(len(density.offsets) - 1):
                chosen += parts[part] <= point
            x -= density.offsets[chosen]
            errors[at], precisions[at] = x / scale, (scale / density.width) ** 2
            if df < np.inf:
                weight = 2 * generator.standard_gamma((df + 1) / 2)
                precisions[at] *= weight / (df + (x / density.width) ** 2)
    for block in range(len(families.pivots)):
        animals.follows[families.pivots[block]] = 1.0
        slope, stiffness, score, seen = follow(families, animals, block)
        precision = stiffness / locus.polygenic + seen
        shift = slope / locus.polygenic + score + generator.standard_normal() * math.sqrt(precision)
        shift_block(families, animals, block, shift / precision)
