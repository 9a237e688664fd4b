"""Checks on the settings during set-up that need more than the config's schema."""

from rtdic.config.draft import Draft, find_references
from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.messaging.stream import check_stream_keys
from rtdic.monitoring.formatting import get_display_unit
from rtdic.workflows.signals import SignalCatalog


class DependentEntriesError(InputError):
    """An edit affects alarms or gauges that it does not name. The page asks the user what to do."""

    def __init__(self, text: str, entries: list[tuple[str, str]], can_keep: bool) -> None:
        """`entries` are sections and names. With `can_keep`, the edit is valid without removing them."""
        super().__init__(text)
        self.details = {"dependents": entries, "can_keep": can_keep}


def validate_draft(draft: Draft, previous: Draft | None, accept_units: bool = False) -> None:
    """Raise `InputError` unless `draft` is valid. It differs from `previous`, if given, by its last edit.

    With `accept_units`, the edit may change the unit of an alarm's limits.
    """
    config = draft.to_config(allow_uncalibrated=True)
    if previous is None:
        check_stream_keys(config.stream)
    else:
        _check_removed_gauges(draft, previous)
    signals = SignalCatalog(config)
    if previous is not None and not accept_units:
        _check_limit_units(draft, config, signals, SignalCatalog(previous.to_config(allow_uncalibrated=True)))


def _check_removed_gauges(draft: Draft, previous: Draft) -> None:
    for gauge_name in previous.document.get("gauges", {}).keys() - draft.document.get("gauges", {}).keys():
        entries = find_references(draft.document, gauge_name)
        for section, name in entries:  # grows as it is read: a vibration gauge may have alarms of its own
            if section == "gauges":
                entries += [entry for entry in find_references(draft.document, name) if entry not in entries]
        if entries:
            names = ", ".join(f"the {section.removesuffix('s')} {name!r}" for section, name in entries)
            raise DependentEntriesError(f"The gauge {gauge_name!r} is used by {names}.", entries, False)


def _check_limit_units(
    draft: Draft, config: Config, signals: SignalCatalog, previous_signals: SignalCatalog
) -> None:
    edited_names = {keys[1] for keys, _ in draft.unsaved_edits[-1].changes if keys[0] == "alarms"}
    renamed = {rename.new_name for rename in draft.unsaved_edits[-1].renames if rename.section == "alarms"}
    sentences = {}
    for name, signal in signals.by_alarm.items():
        previous_signal = previous_signals.by_alarm.get(name)
        if previous_signal is None or previous_signal.unit == signal.unit or name in edited_names | renamed:
            continue
        alarm = config.alarms[name]
        level, limit = ("warning", alarm.warning) if alarm.trip is None else ("trip", alarm.trip)
        old_limit, new_limit = (
            f"{factor * (limit or 0):g} {unit}{'/s' if alarm.kind == 'rate' else ''}"
            for factor, unit in map(get_display_unit, (previous_signal.unit, signal.unit))
        )
        sentences[name] = (
            f"The {level} limit of the alarm {name!r} would change from {old_limit} to {new_limit}."
        )
    if sentences:
        raise DependentEntriesError(
            " ".join(sentences.values()), [("alarms", name) for name in sentences], True
        )
