"""Callbacks see a fit, steer it, and keep their decisions when executors die."""

import copy
import functools
import threading

import numpy as np
import optuna
import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR, ReduceLROnPlateau

import podring
from podring import Estimator, InputError, PodringError, callbacks
from podring.callbacks import Callback
from podring.metrics import Accuracy
from podring.orca.learn import pytorch as orca
from podring.orca.learn.pytorch import callbacks as orca_callbacks
from podring.orca.learn.pytorch.callbacks.maxsteps import MaxstepsCallback
from podring.orca.learn.pytorch.callbacks.model_checkpoint import ModelCheckpoint
from tests.python.live import driver, executors, is_running, wait_until

BATCH, STEPS, RATE = 16, 6, 0.1


def samples(count, seed):
    x = torch.randn(count, 5, generator=torch.Generator().manual_seed(seed))
    return x, (x[:, :3] * x[:, 2:]).argmax(1)


DATA, HELD_OUT = samples(BATCH * STEPS, 1), samples(40, 2)
# Training only makes the loss on these worse.
MISLEADING = DATA[0], (DATA[1] + 1) % 3


def start_session():
    podring.init_context("local", num_nodes=2, cores=1, ui=False)


@pytest.fixture(scope="module", autouse=True)
def _context(bin_dir):
    """One session serves all the tests, so each also shows that the last left it usable."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PODRING_BIN_DIR", str(bin_dir))
        start_session()
        yield
        podring.stop_context()


def parts():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 3))
    groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": RATE / 2}]
    return model, torch.optim.SGD(groups, lr=RATE, momentum=0.9)


def new_estimator(scheduler=None, kind=Estimator):
    model, optimizer = parts()
    return kind.from_torch(
        model=model,
        optimizer=optimizer,
        loss=nn.CrossEntropyLoss(),
        metrics=[Accuracy()],
        scheduler_creator=scheduler and (lambda optimizer, _: scheduler(optimizer)),
    )


def fit(estimator, *hooks, epochs=3, **options):
    options = {"batch_size": BATCH, "shuffle": False, "validation_data": HELD_OUT} | options
    return estimator.fit(DATA, epochs=epochs, callbacks=hooks, **options)


def bytes_of(estimator):
    state = estimator.get_state_dict()
    moments = [one["momentum_buffer"] for one in state["optimizers"][0]["state"].values()]
    return b"".join(t.numpy().tobytes() for t in [*state["models"][0].values(), *moments])


class Reference:
    """The same training in PyTorch."""

    def __init__(self):
        self.model, self.optimizer = parts()
        self.steps = 0

    def train(self, steps):
        """Returns their mean loss."""
        total = 0
        for _ in range(steps):
            x, y = (part.split(BATCH)[self.steps % STEPS] for part in DATA)
            self.optimizer.zero_grad()
            (loss := nn.functional.cross_entropy(self.model(x), y)).backward()
            self.optimizer.step()
            self.steps, total = self.steps + 1, total + loss.item()
        return total / steps

    def loss_on(self, data):
        return nn.functional.cross_entropy(self.model(data[0]), data[1]).item()

    @property
    def rate(self):
        return self.optimizer.param_groups[0]["lr"]

    @rate.setter
    def rate(self, rate):
        for group, share in zip(self.optimizer.param_groups, (1, 0.5), strict=True):
            group["lr"] = rate * share

    def check(self, weights):
        if isinstance(weights, Estimator):
            weights = weights.get_model().state_dict()
        torch.testing.assert_close(weights, self.model.state_dict(), atol=2e-5, rtol=1e-4)


class Recorder(Callback):
    def __init__(self, every_steps=None):
        self.every_steps = every_steps
        self.calls, self.logs, self.weights = [], {}, {}

    def note(self, call, logs=None):
        self.calls.append(call)
        if logs is not None:
            self.logs[call], self.weights[call] = logs, copy.deepcopy(self.model.state_dict())

    def on_train_begin(self):
        self.note("begin")

    def on_epoch_begin(self, epoch):
        self.note(f"before {epoch}")

    def on_step_end(self, step, logs):
        self.note(f"step {step}", logs)

    def on_epoch_end(self, epoch, logs):
        self.note(f"epoch {epoch}", logs)

    def on_train_end(self, logs):
        self.note("end", logs)

    def on_train_error(self, error):
        self.note(type(error).__name__)


class At(Callback):
    """Calls action(callback) after one step."""

    def __init__(self, step, action):
        self.every_steps, self.action = step, action

    def on_step_end(self, step, logs):
        if step == self.every_steps:
            self.action(self)


def rate_of(rate):
    return lambda callback: setattr(callback, "learning_rate", rate)


def raising(error):
    def action(_):
        raise error

    return action


def kill(process):
    process.kill()
    wait_until(lambda: not is_running(process))


class Killer(Callback):
    """Kills an executor at each of some steps: in the pause, or just after it."""

    every_steps = 1
    reads_weights = False

    def __init__(self, steps, *, after=False, victim=0):
        self.steps, self.after, self.victim = steps, after, victim

    def on_step_end(self, step, logs):
        if step not in self.steps:
            return
        wait_until(lambda: len(executors()) == 2)
        victim = executors()[self.victim]
        if self.after:
            # Frozen, it cannot get past the pause, while the other goes on into the next step.
            victim.suspend()
            threading.Timer(0.1, victim.kill).start()
        else:
            kill(victim)


def test_hooks_run_in_order_and_count_on_across_fits():
    estimator, recorder = new_estimator(), Recorder(4)
    figures = fit(estimator, recorder, epochs=2)
    assert recorder.calls == [
        *("begin", "before 1", "step 4", "epoch 1"),
        *("before 2", "step 8", "step 12", "epoch 2", "end"),
    ]
    assert [recorder.logs["epoch 1"], recorder.logs["epoch 2"]] == figures
    fit(estimator, recorder := Recorder(5), epochs=1)
    assert recorder.calls == ["begin", "before 3", "step 15", "epoch 3", "end"]


def test_they_see_pytorchs_figures_and_weights():
    fit(new_estimator(), recorder := Recorder(3), epochs=2)
    reference = Reference()
    for step in (3, 6, 9, 12):
        logs = recorder.logs[f"step {step}"]
        assert logs["train_loss"] == pytest.approx(reference.train(3), rel=1e-4)
        assert (logs["steps"], logs["lr"]) == (3, pytest.approx(RATE))
        reference.check(recorder.weights[f"step {step}"])
    assert recorder.logs["epoch 2"]["val_loss"] == pytest.approx(reference.loss_on(HELD_OUT), 1e-4)


def test_a_steps_loss_is_that_of_the_callbacks_own_period():
    fit(new_estimator(), recorder := Recorder(4), Recorder(3), epochs=2)
    reference = Reference()
    for step in (4, 8, 12):
        logs = recorder.logs[f"step {step}"]
        assert (logs["steps"], logs["train_loss"]) == (4, pytest.approx(reference.train(4), 1e-4))


@pytest.mark.parametrize("scheduler", [None, functools.partial(ExponentialLR, gamma=0.7)])
@pytest.mark.parametrize("options", [{}, {"schedule": "cosine", "warmup_epochs": 1}])
def test_looking_changes_no_byte(scheduler, options):
    plain, watched = new_estimator(scheduler), new_estimator(scheduler)
    figures = fit(plain, shuffle=True, **options)
    assert fit(watched, Recorder(1), shuffle=True, **options) == figures
    assert bytes_of(watched) == bytes_of(plain)


def test_a_new_rate_holds_from_the_next_step_and_into_the_next_fit():
    estimator, reference = new_estimator(), Reference()
    fit(estimator, At(4, rate_of(0.02)), epochs=1)
    fit(estimator, epochs=1)
    reference.train(4)
    reference.rate = 0.02
    reference.train(8)
    reference.check(estimator)


def test_a_scheduler_goes_on_from_a_new_rate():
    scheduler = functools.partial(ExponentialLR, gamma=0.5)
    estimator, reference = new_estimator(scheduler), Reference()
    fit(estimator, At(8, rate_of(0.2)))
    for steps, rate in ((6, RATE), (2, RATE / 2), (4, 0.2), (6, 0.1)):
        reference.rate = rate
        reference.train(steps)
    reference.check(estimator)


def test_a_rate_of_zero_can_be_undone():
    estimator, reference = new_estimator(), Reference()
    fit(estimator, At(2, rate_of(0)), At(4, rate_of(RATE)), epochs=1)
    for rate in (RATE, 0, RATE):
        reference.rate = rate
        reference.train(2)
    reference.check(estimator)


@pytest.mark.parametrize(("step", "batches"), [(4, [4]), (6, [6]), (8, [6, 2])])
def test_stopping_ends_the_fit_after_that_step(step, batches):
    estimator, reference, recorder = new_estimator(), Reference(), Recorder()
    figures = fit(estimator, At(step, Callback.stop), recorder)
    assert [epoch["batch_count"] for epoch in figures] == batches
    epochs = [f"{word} {n + 1}" for n in range(len(batches)) for word in ("before", "epoch")]
    assert recorder.calls == ["begin", *epochs, "end"]
    reference.train(step)
    reference.check(estimator)


def test_stopping_before_the_first_step_trains_nothing():
    class Refusing(Recorder):
        def on_train_begin(self):
            self.stop()

    estimator, recorder = new_estimator(), Refusing()
    assert fit(estimator, recorder) == []
    assert recorder.calls == ["end"]
    Reference().check(estimator)


def steer(*killers):
    estimator, recorder = new_estimator(), Recorder(4)
    hooks = [recorder, At(8, rate_of(0.03)), At(16, Callback.stop)]
    figures = fit(estimator, *killers, *hooks, shuffle=True)
    losses = [logs["train_loss"] for logs in recorder.logs.values()]
    return bytes_of(estimator), figures, recorder.calls, np.round(losses, 9).tolist()


@pytest.mark.parametrize(
    "killer",
    [
        pytest.param(Killer({7}, after=True), id="before a decision"),
        pytest.param(Killer({8}), id="during a decision"),
        pytest.param(Killer({8}, after=True, victim=1), id="after a decision"),
        pytest.param(Killer({6, 12}, victim=1), id="at the ends of epochs"),
        pytest.param(Killer({16}), id="while it stops"),
    ],
)
def test_a_kill_repeats_no_hook_and_loses_no_decision(killer, capsys):
    start_session()  # An earlier test's replacement may not have joined yet.
    assert steer(killer) == steer()
    assert "going on from step" in capsys.readouterr().err


@pytest.mark.parametrize("victim", [0, 1])
def test_weights_can_be_read_after_a_kill_in_the_pause(victim, monkeypatch):
    start_session()
    expected, victims = steer(), [executors()[victim]]
    peek = podring._session.Session.peek

    def kill_and_peek(session):
        if victims:
            kill(victims.pop())
        return peek(session)

    monkeypatch.setattr(podring._session.Session, "peek", kill_and_peek)
    assert steer() == expected


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_leaves_the_weights_of_its_step(error):
    estimator, reference, recorder = new_estimator(), Reference(), Recorder()
    with pytest.raises(error) as caught:
        fit(estimator, At(6, raising(error())), recorder)
    assert "after step 6" in caught.value.__notes__[0]
    assert recorder.calls[-1] == error.__name__
    fit(estimator, epochs=1)
    reference.train(12)
    reference.check(estimator)


@pytest.mark.parametrize("read_steps", [0, 8])
def test_a_killed_driver_leaves_the_scheduler_at_the_step_of_the_weights(read_steps):
    class Fatal(Callback):
        every_steps, reads_weights = 7, False

        def on_step_end(self, step, logs):
            if step == 14:
                kill(driver())

        def on_epoch_end(self, epoch, logs):
            self.learning_rate *= 1 if epoch == 1 else 3

    class Reading(At):
        """It has the weights brought up to date only after its step."""

        reads_weights = property(lambda self: self.training.step == read_steps)

    estimator, reference = new_estimator(functools.partial(ExponentialLR, gamma=0.5)), Reference()
    with pytest.raises(PodringError, match="killed by signal 9"):
        fit(estimator, Fatal(), Reading(8, id))
    state, epochs = estimator.get_state_dict(), read_steps // STEPS
    assert (state["steps"], state["schedulers"][0]["last_epoch"]) == (read_steps, epochs)
    assert state["optimizers"][0]["param_groups"][0]["lr"] == RATE / 2**epochs
    for step in range(read_steps):
        reference.rate = RATE / 2 ** (step // STEPS)
        reference.train(1)
    reference.check(estimator)


def test_an_exception_at_the_start_leaves_the_model_alone():
    estimator = new_estimator()
    with pytest.raises(ZeroDivisionError):
        fit(estimator, callbacks.LearningRateScheduler(lambda epoch, rate: rate / epoch))
    Reference().check(estimator)
    assert fit(estimator, epochs=1)[0]["epoch"] == 1


def test_an_exception_in_the_last_hooks_reaches_on_train_error():
    class Failing(Callback):
        def on_epoch_end(self, epoch, logs):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fit(new_estimator(), Failing(), recorder := Recorder(), max_steps=2)
    assert recorder.calls[-1] == "ZeroDivisionError"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (rate_of(-1), "learning rate to -1"),
        (rate_of(float("nan")), "learning rate to nan"),
        (lambda callback: callback.model[0].bias.data.zero_(), "changed the weights"),
        (lambda callback: callback.training.estimator.predict(DATA[0]), "cannot call fit"),
        (lambda callback: setattr(callback, "state_dict", lambda: {"a": {1}}), "fit for JSON"),
    ],
)
def test_what_a_callback_cannot_do_is_refused(action, message):
    estimator = new_estimator()
    with pytest.raises(PodringError, match=message):
        fit(estimator, At(2, action))
    assert fit(estimator, epochs=1)[0]["lr"] == pytest.approx(RATE)


PLATEAU = functools.partial(ReduceLROnPlateau, factor=0.5, patience=1, cooldown=1, min_lr=0.02)


def test_pytorchs_plateau_follows_pytorch_across_fits():
    estimator, reference = new_estimator(PLATEAU), Reference()
    figures = [*fit(estimator, epochs=5, validation_data=MISLEADING)]
    figures += fit(estimator, Recorder(), epochs=6, validation_data=MISLEADING)
    scheduler = PLATEAU(reference.optimizer)
    for epoch in figures:
        assert epoch["lr"] == pytest.approx(reference.rate)
        reference.train(STEPS)
        scheduler.step(reference.loss_on(MISLEADING))
    assert reference.rate == 0.02
    reference.check(estimator)
    state = estimator.get_state_dict()["schedulers"][0]
    assert state == scheduler.state_dict() | {"best": pytest.approx(scheduler.best, 1e-4)}


def test_pytorchs_plateau_ends_on_the_same_bytes_under_kills():
    start_session()
    quiet, troubled = new_estimator(PLATEAU), new_estimator(PLATEAU)
    figures = fit(quiet, epochs=8, validation_data=MISLEADING)
    assert figures[-1]["lr"] < RATE / 3
    killers = Killer({17}, after=True), Killer({36}, victim=1)
    assert fit(troubled, *killers, epochs=8, validation_data=MISLEADING) == figures
    assert bytes_of(troubled) == bytes_of(quiet)


def test_a_job_that_resumes_recovers_its_callbacks(tmp_path):
    def run(*hooks, **options):
        estimator = new_estimator()
        plateau = callbacks.ReduceLROnPlateau(factor=0.5, patience=2)
        figures = fit(estimator, plateau, *hooks, epochs=7, validation_data=MISLEADING, **options)
        return bytes_of(estimator), figures[-1]

    saving = {"checkpoint_dir": str(tmp_path), "checkpoint_every": 4}
    with pytest.raises(KeyboardInterrupt):
        run(At(26, raising(KeyboardInterrupt())), **saving)
    assert run(recorder := Recorder(), **saving) == run()
    assert recorder.calls[:3] == ["begin", "epoch 5", "before 6"]


def test_early_stopping_waits_for_its_patience():
    stopping = callbacks.EarlyStopping(patience=2)
    for _ in range(2):  # It forgets the first fit's best.
        figures = fit(new_estimator(), stopping, epochs=30, validation_data=MISLEADING)
        losses = [epoch["val_loss"] for epoch in figures]
        assert len(losses) == losses.index(min(losses)) + 3


@pytest.mark.parametrize(("monitor", "best"), [("val_loss", min), ("val_accuracy", max)])
def test_early_stopping_restores_the_best_weights(monitor, best):
    estimator, reference = new_estimator(), Reference()
    stopping = callbacks.EarlyStopping(monitor, patience=2, restore_best_weights=True)
    figures = fit(estimator, stopping, epochs=30, validation_data=MISLEADING)
    scores = [epoch[monitor] for epoch in figures]
    reference.train(STEPS * (scores.index(best(scores)) + 1))
    reference.check(estimator)


def test_a_missing_figure_is_named():
    with pytest.raises(InputError, match=r"needs 'val_loss', but fit has .*need validation_data"):
        fit(new_estimator(), callbacks.EarlyStopping(), validation_data=None)


def test_the_plateau_callback_cools_down_and_keeps_above_its_least_rate():
    # No epoch after the first gains this much.
    hook = callbacks.ReduceLROnPlateau(factor=0.5, patience=2, cooldown=2, min_lr=0.03, min_delta=9)
    rates = [epoch["lr"] for epoch in fit(new_estimator(), hook, epochs=10)]
    assert rates == pytest.approx([0.1] * 3 + [0.05] * 3 + [0.03] * 4)


def test_a_function_sets_each_epochs_rate():
    estimator, reference = new_estimator(), Reference()
    fit(estimator, callbacks.LearningRateScheduler(lambda epoch, rate: rate / (epoch + 2)))
    for epoch in range(3):
        reference.rate /= epoch + 2
        reference.train(STEPS)
    reference.check(estimator)


def test_training_goes_on_from_an_epochs_checkpoint(tmp_path):
    whole, later = new_estimator(), new_estimator()
    every = callbacks.ModelCheckpoint(tmp_path / "all-{epoch:02d}.pt")
    best = callbacks.ModelCheckpoint(tmp_path / "best-{epoch}.pt", "epoch", True, mode="min")
    fit(whole, every, best, shuffle=True, seed=5)
    names = ["all-01.pt", "all-02.pt", "all-03.pt", "best-1.pt"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    later.load(tmp_path / "all-02.pt")
    fit(later, epochs=1, shuffle=True)
    assert bytes_of(later) == bytes_of(whole)


def test_optuna_prunes_a_trial_and_goes_on():
    def objective(trial):
        rate = rate_of(trial.suggest_float("rate", 1e-6, 1))
        hooks = At(1, rate), callbacks.OptunaPruning(trial)
        return fit(new_estimator(), *hooks, epochs=4, validation_data=DATA)[-1]["val_loss"]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    for rate in (0.1, 1e-6, 0.1):
        study.enqueue_trial({"rate": rate})
    study.optimize(objective, n_trials=3)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED", "COMPLETE"]
    assert [list(t.intermediate_values) for t in study.trials[:2]] == [[0, 1, 2, 3], [0]]
    assert study.best_value == study.trials[0].intermediate_values[3]


def test_orcas_hooks_get_a_runner():
    seen = []

    class Steering(orca_callbacks.Callback):
        def before_run(self, runner):
            seen.append(runner.num_epochs)

        def before_train_epoch(self, runner):
            seen.append(("before", runner.epochs))

        def after_train_iter(self, runner):
            if runner.global_step == 4:
                for group in runner.optimizer.param_groups:
                    group["lr"] /= 10

        def after_train_epoch(self, runner):
            seen.append((runner.epochs, runner.global_step, runner.epochs_stats["batch_count"]))
            runner.stop = runner.epochs == 2

    estimator, reference = new_estimator(kind=orca.Estimator), Reference()
    fit(estimator, Steering(), epochs=5)
    assert seen == [5, ("before", 0), (1, 6, 6), ("before", 1), (2, 12, 6)]
    reference.train(4)
    reference.rate /= 10
    reference.train(8)
    reference.check(estimator)


def test_orcas_older_hooks_count_batches_within_an_epoch():
    batches = []

    class Counting(orca_callbacks.Callback):
        def __init__(self):
            self.model = None

        def on_batch_begin(self, batch):
            """Orca's scripts had to define it."""

        def on_batch_end(self, batch, logs=None):
            assert isinstance(self.model, nn.Sequential)
            batches.append(batch)

    fit(new_estimator(kind=orca.Estimator), Counting(), MaxstepsCallback(8))
    assert batches == [0, 1, 2, 3, 4, 5, 0, 1]


def test_orcas_checkpoints_have_its_names(tmp_path):
    estimator, later = new_estimator(kind=orca.Estimator), new_estimator(kind=orca.Estimator)
    fit(estimator, ModelCheckpoint(str(tmp_path / "net-{epoch}")), epochs=2)
    names = ["last.ckpt", "net-epoch=1.ckpt", "net-epoch=2.ckpt"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    later.load_checkpoint(ModelCheckpoint.get_latest_checkpoint(str(tmp_path)))
    assert bytes_of(later) == bytes_of(estimator)


def test_orcas_checkpoints_may_count_steps(tmp_path):
    hook = ModelCheckpoint(str(tmp_path / "{iter}"), by_epoch=False, interval=5)
    fit(new_estimator(kind=orca.Estimator), hook, epochs=2)
    names = ["iter=10.ckpt", "iter=5.ckpt", "last.ckpt"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names


def test_orcas_general_hooks_share_a_runner():
    seen = []

    class Putting(orca_callbacks.Callback):
        def after_iter(self, runner):
            runner.put("batch", runner.batch_idx)

    class Getting(orca_callbacks.Callback):
        def after_epoch(self, runner):
            seen.append((runner.epochs, runner.get("batch")))

    fit(new_estimator(kind=orca.Estimator), Putting(), Getting(), epochs=2, validation_data=None)
    assert seen == [(1, 5), (2, 5)]


def test_a_hook_within_a_step_is_refused_by_name():
    with pytest.raises(InputError, match=r"Own\.on_iter_forward"):

        class Own(orca_callbacks.MainCallback):
            def on_iter_forward(self, runner):
                runner.output = runner.model(runner.batch)
