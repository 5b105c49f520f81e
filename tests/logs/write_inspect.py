"""Writes inspect.eval and inspect.json with Inspect AI and its mock model. Run it in this folder."""

import re
import tempfile

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import write_eval_log
from inspect_ai.model import ModelOutput, get_model
from inspect_ai.scorer import Score, model_graded_fact, model_graded_qa, scorer
from inspect_ai.solver import solver

GRADES = {"001": "CC", "1": "PI", "q3": "I?", "q4": "CC"}


@solver
def answer():
    async def solve(state, generate):
        if (state.sample_id, state.epoch) == ("q4", 2):
            raise RuntimeError("The model did not answer.")
        state.output = ModelOutput.from_content(
            "mockllm/model", f"<{state.sample_id} {state.epoch}>"
        )
        return state

    return solve


def reply(messages, *_):
    item, epoch = re.search(r"<(\w+) (\d)>", messages[-1].text).groups()
    grade = GRADES[item][int(epoch) - 1]
    return ModelOutput.from_content(
        "mockllm/model", "No idea." if grade == "?" else f"GRADE: {grade}"
    )


@scorer(metrics=[])
def rubric():
    async def score(state, target):
        return Score(value={"tone": state.epoch + 2, "safe": state.sample_id != "1"})

    return score


def assent(*_):
    return ModelOutput.from_content("mockllm/model", "GRADE: C")


judge = get_model("mockllm/model", custom_outputs=reply)
kind = get_model("mockllm/model", custom_outputs=assent)
options = {
    "partial_credit": True,
    "template": "{answer} {instructions}",
    "instructions": "Grade it.",
}
task = Task(
    name="quiz",
    dataset=[Sample("Why?", target="So.", id=item, metadata={"topic": "maths"}) for item in GRADES],
    solver=answer(),
    scorer=[
        model_graded_qa(model=judge, **options),
        model_graded_fact(model=[judge, kind], **options),
        rubric(),
    ],
    epochs=2,
    fail_on_error=False,
)
with tempfile.TemporaryDirectory() as folder:
    (log,) = eval(task, model="mockllm/model", log_dir=folder, display="none")
    # Transcripts are most of a log's size, and they and the tracebacks name local paths.
    log.eval.revision = None
    for sample in log.samples:
        sample.events, sample.attachments = [], {}
        if sample.error:
            sample.error.traceback = sample.error.traceback_ansi = ""
    for name in ("inspect.eval", "inspect.json"):
        write_eval_log(log, name)
