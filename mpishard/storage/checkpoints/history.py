"""Keeps one run's steps apart from another's, by the order in which they were saved."""

from pathlib import Path

from mpishard.storage.checkpoints.folder import Save


def latest_first(saves: list[Save]) -> list[Save]:
    """The last save and the steps that lead to it; then those that a run has gone back from."""
    line: list[Save] = []
    left_behind: list[Save] = []
    for save in sorted(saves, key=lambda save: (save.number, save.step), reverse=True):
        (left_behind if line and save.step > line[-1].step else line).append(save)
    return line + left_behind


def last_number(saves: list[Save]) -> int:
    return max((save.number for save in saves), default=0)


def check_turn(saves: list[Save], step: int, seen: int | None, tried: str | None) -> None:
    """Refuses a save that would mix two runs.

    `seen` is the number of the last save that the caller knows of, or None if it has neither saved
    nor restored. `tried` is its last draft, which may have been committed in spite of an error.
    """
    if not saves:
        return
    last = latest_first(saves)[0]
    start = f"cannot save step {step} in {str(last.path.parent)!r}"
    if seen is None and step < last.step:
        raise FileExistsError(
            f"{start}: another run has got to step {last.step} there, and this one has not "
            "restored from it.\nTo go on from one of its steps, call restore first. To start "
            "afresh, name another folder, or move this one away."
        )
    is_own = tried is not None and last.path == Path(tried).with_suffix("")
    if seen is not None and last.number > seen and not is_own:
        raise FileExistsError(
            f"{start}: another job, or another Checkpoints, has saved step {last.step} there since "
            "this one last saved or restored.\nGive each run a folder of its own. To go on from "
            "that step, call restore first."
        )
