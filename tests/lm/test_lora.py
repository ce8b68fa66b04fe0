"""LoRA on a tiny model with random weights."""

import json
import subprocess
import sys

import cloudpickle
import dspy
import pytest
from dspy.clients.utils_finetune import TrainDataFormat

import dspy_thoughts as dt

OPTIONS = {"learning_rate": 0.02, "epochs": 3, "rank": 8}
CHATS = [
    {"messages": [{"role": "user", "content": f"q{n}"}, {"role": "assistant", "content": "ok"}]} for n in range(24)
]


@pytest.fixture(autouse=True)
def checkpoints(tmp_path, monkeypatch):
    monkeypatch.setenv("DSPY_FINETUNEDIR", str(tmp_path / "checkpoints"))
    return tmp_path / "checkpoints"


@pytest.fixture(scope="module")
def folder(make_model):
    return make_model("llama")


def tiny(folder, **options):
    return dt.local_lm(folder, precision="float32", max_tokens=6, cache_tokens=4096, train_kwargs=OPTIONS | options)


@pytest.mark.slow
def test_a_killed_job_resumes_from_its_checkpoint_to_the_same_weights(folder, checkpoints, monkeypatch):
    from dspy_thoughts.lm.embedded.lora_trainer import LoraTrainer

    lm, step, taken = tiny(folder), LoraTrainer.step, []
    whole = (job := lm.finetune(CHATS, TrainDataFormat.CHAT)).result()
    assert whole("q99") == ["ok"] != lm("q99") and job.status().losses[-1] < job.status().losses[0] / 2

    def dies_once(trainer, *arguments):
        taken.append(len(trainer.losses))
        if len(taken) == 8:
            raise MemoryError
        step(trainer, *arguments)

    monkeypatch.setattr("dspy_thoughts.lm.lora_provider.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(LoraTrainer, "step", dies_once)
    assert isinstance(lm.finetune(CHATS, TrainDataFormat.CHAT).result(), MemoryError)
    resumed = lm.finetune(CHATS, TrainDataFormat.CHAT).result()
    assert taken == [*range(8), *range(7, 18)] and resumed.model == whole.model and not list(checkpoints.iterdir())
    (stopped := lm.finetune(CHATS, TrainDataFormat.CHAT, OPTIONS | {"epochs": 1000})).cancel()
    assert isinstance(stopped.result(), InterruptedError) and list(checkpoints.iterdir())
    again = (further := whole.finetune(CHATS, TrainDataFormat.CHAT)).result()
    assert again.model.count("+lora-") == 1 and further.status().losses[0] < job.status().losses[0] / 2


@pytest.mark.slow
def test_an_adapter_is_refused_on_other_weights(folder, make_model):
    lora = tiny(folder, epochs=1).finetune(CHATS[:4], TrainDataFormat.CHAT).result().engine.lora
    other = make_model("llama", edit=lambda model: model.model.layers[1].mlp.up_proj.weight.mul_(2))
    with pytest.raises(ValueError, match="not those that were fine-tuned"):
        dt.local_lm(other, lora=lora)


@pytest.mark.slow
@pytest.mark.tracked
def test_a_finetuned_program_is_saved_registered_and_loaded_in_a_new_process(folder, workdir, tmp_path):
    import mlflow

    rows, stages = [{"question": f"q{n}", "answer": "ok"} for n in range(40)], []
    sets = {"trainset": rows[:24], "valset": rows[24:36], "testset": rows[36:]}
    options = {"trials": 2, "candidates": 0, "rollouts": 1, "baselines": False, "ablations": False}
    tuner = dt.ThoughtTuner(teleprompter={"generator": "finetune"}, progress=stages.append, **options)
    with pytest.raises(ValueError, match="Bad train_kwargs, n_epochs"):
        tuner.compile(dt.Direct("question -> answer", lm=tiny(folder, n_epochs=1)), **sets)
    student = dt.Direct("question -> answer", lm=tiny(folder))
    assert tuner.estimate(student, **sets).finetuning["generator"].seconds > 0
    report = (tuned := tuner.compile(student, **sets)).report
    assert report.test["tuned"].score.mean == 1 and report.test["untuned"].score.mean == 0
    assert any(status.stage == "Fine-tuning the generator" and status.total == 18 for status in stages)
    losses = mlflow.MlflowClient(report.tracking_uri).get_metric_history(report.run_id, "generator.loss")
    assert len(losses) == 18

    tuned.save(path := tmp_path / "tuned.json")
    [weights] = tmp_path.glob("lora-*.safetensors")
    assert json.loads(path.read_text())["generator"]["lm"]["lora"]["safetensors"] is None
    code = "import sys, dspy_thoughts as dt; print(dt.load(sys.argv[1])(question='new').answer, 'peft' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).split() == ["ok", "False"]

    (pipeline := dspy.Module()).solver = tuned
    pipeline.save(tmp_path / "pipeline.json")
    pipeline.solver = student.deepcopy()
    pipeline.load(tmp_path / "pipeline.json")
    copies = dt.load(dt.register(tuned, "tiny")), dt.pick(report.run_id), cloudpickle.loads(cloudpickle.dumps(tuned))
    assert [copy(question="other").answer for copy in (*copies, pipeline.solver)] == ["ok"] * 4
    weights.unlink()
    with pytest.raises(ValueError, match=f"Put {weights.name} beside it"):
        dt.load(path)
