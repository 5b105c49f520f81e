"""Timed fits by other programs, each in a process of its own.

R needs lme4, glmmTMB, ordinal and jsonlite; set RSCRIPT if Rscript is not on the path. The Python
peers are mixedlm, glmm and GeneralizIT.
"""

import contextlib
import io
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

R_PROGRAMS = ("lme4", "glmmTMB", "ordinal")


class Timing(NamedTuple):
    """Wall-clock seconds of the fit alone. An unfinished fit took at least that long."""

    program: str
    seconds: float
    deviance: float = math.nan
    status: str = ""


def run(
    program: str, ratings: pd.DataFrame, sources: list[str], link: str, patience: float
) -> Timing:
    """Fit the column `y` with a random intercept for each source."""
    with tempfile.TemporaryDirectory() as folder:
        job = {
            "program": program,
            "file": f"{folder}/ratings.csv",
            "columns": [column for column in ratings if column != "y"],
            "formula": "y ~ 1 + " + " + ".join(f"(1 | {source})" for source in sources),
            "link": link,
        }
        ratings.to_csv(job["file"], index=False)
        Path(folder, "job.json").write_text(json.dumps(job))
        command = [sys.executable, __file__]
        if program in R_PROGRAMS:
            command = [os.environ.get("RSCRIPT", "Rscript"), str(Path(__file__).with_suffix(".R"))]
        try:
            # The allowance is for starting the program and reading the file, which are not timed.
            done = subprocess.run(
                [*command, f"{folder}/job.json"],
                capture_output=True,
                text=True,
                timeout=patience + 3,
                check=True,
            )
        except subprocess.TimeoutExpired:
            return Timing(program, patience, status="unfinished")
        except (OSError, subprocess.CalledProcessError) as error:
            print(program, getattr(error, "stderr", str(error))[-300:], file=sys.stderr)
            return Timing(program, math.inf, status="failed")
    return Timing(program, *map(float, done.stdout.split()[-2:]))


def _python_peer(job: dict) -> None:
    ratings = pd.read_csv(job["file"], dtype=dict.fromkeys(job["columns"], str))
    deviance = math.nan
    with contextlib.redirect_stdout(io.StringIO()):
        if job["program"] == "mixedlm":
            import mixedlm

            start = time.perf_counter()
            if job["link"] == "identity":
                fit = mixedlm.lmer(job["formula"], ratings)
            else:
                fit = mixedlm.glmer(
                    job["formula"], ratings, family=mixedlm.families.Binomial(link=job["link"])
                )
            deviance = fit.deviance
        elif job["program"] == "glmm":
            import glmm

            family = (
                {} if job["link"] == "identity" else {"family": "binomial", "link": job["link"]}
            )
            for source in re.findall(r"\| (\S+)\)", job["formula"]):
                ratings[source.replace(":", "_")] = (
                    ratings.groupby(source.split(":")).ngroup().astype(str)
                )
            start = time.perf_counter()
            fit = glmm.fit(ratings, job["formula"].replace(":", "_"), satterthwaite=False, **family)
            deviance = -2 * fit.loglik
        else:
            from generalizit import GeneralizIT

            start = time.perf_counter()
            study = GeneralizIT(ratings, " x ".join(job["columns"]), "y")
            study.calculate_anova()
            study.calculate_g_coefficients()
    print(time.perf_counter() - start, deviance)


if __name__ == "__main__":
    _python_peer(json.loads(Path(sys.argv[1]).read_text()))
