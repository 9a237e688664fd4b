"""Keeps the Modbus addresses of the alarms and gauges that are renamed on the set-up page."""

from collections.abc import Iterator
from contextlib import contextmanager

from rtdic.config.draft import Draft
from rtdic.integrations.register_file import rename_entries
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.supervisor.events import EventPublisher


@contextmanager
def keep_modbus_addresses(draft: Draft, events: EventPublisher, *, permanent: bool) -> Iterator[None]:
    """Apply the draft's unsaved renames to the register map: for a save (`permanent`), or for one run.

    After a run the map has the names of the config file again, because the renames may never be saved.
    """
    modbus = draft.to_config(allow_uncalibrated=True).modbus
    path = modbus.file if modbus else None
    alarm_names = draft.get_renames("alarms")
    gauge_names = draft.get_renames("gauges")
    with rename_entries(path, alarm_names, gauge_names, permanent=permanent):
        if path and path.exists() and (alarm_names or gauge_names):
            text = (
                "Renamed alarms and gauges keep their Modbus addresses. Their tag registers change with "
                "their names, so update a PLC that checks those."
            )
            events.publish(Event("notice", "warning", text))
        yield
