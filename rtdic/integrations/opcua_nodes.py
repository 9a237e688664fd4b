"""The OPC UA address space. Each value is computed from the snapshot when a client reads it."""

# asyncua declares NewTypes for the plain numbers and text that it takes.
# mypy: disable-error-code="arg-type"

import hashlib
import math
import re
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from asyncua import ua
from asyncua.server.internal_server import InternalServer
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds as Ids
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.uatypes import VariantType

from rtdic.config.opcua import OpcUa
from rtdic.monitoring.alarms import AlarmView, State
from rtdic.monitoring.snapshot_store import Command, Quality, Signal, SnapshotStore

NAMESPACE = "urn:rtdic"
_NAMESPACE_INDEX = 2  # after OPC UA's own namespace and the application's
_MAX_NAME_LENGTH = 200  # characters of a name in a node id; a browse name may have 512
_MAX_COMMANDS_PER_SECOND = 100
_ALARM_FLAGS: dict[str, Callable[[AlarmView], bool]] = {
    "Warning": lambda view: view.warning,
    "Trip": lambda view: view.trip,
    "Fault": lambda view: view.fault,
    "Unacknowledged": lambda view: view.unacknowledged,
}
_UNECE_UNIT_CODES = {
    "1": "C62", "%": "P1", "px": "E37", "deg": "DD", "°": "DD", "rad": "C81",
    "m": "MTR", "mm": "MMT", "um": "4H", "µm": "4H", "μm": "4H", "in": "INH",
    "N": "NEW", "kN": "B47", "lbf": "C78", "Nm": "NU", "N·m": "NU", "kg": "KGM",
    "Pa": "PAL", "kPa": "KPA", "MPa": "MPA", "bar": "BAR", "psi": "PS",
    "°C": "CEL", "degC": "CEL", "°F": "FAH", "degF": "FAH", "K": "KEL",
    "V": "VLT", "mV": "2Z", "A": "AMP", "mA": "4K", "s": "SEC", "Hz": "HTZ",
}  # fmt: skip

NodePath = tuple[str, ...]
"""The names from the rtdic object down to a node."""


class SnapshotNodes:
    def __init__(self, server: InternalServer, store: SnapshotStore) -> None:
        self._server = server
        self._store = store
        self._command_times = deque([-math.inf], maxlen=_MAX_COMMANDS_PER_SECOND)
        self.refresh_snapshot()

    def refresh_snapshot(self) -> None:
        """Read the snapshot from which all values are computed until the next call."""
        self.snapshot = self._store.get_snapshot()
        self._now = datetime.now(UTC)
        self._exposure = datetime.fromtimestamp(self.snapshot.progress.time, UTC)
        self._has_first_field = self.snapshot.progress.measured > 0

    def create_nodes(self, settings: OpcUa) -> None:
        self._add_object(())
        self._add_state(("Healthy",), VariantType.Boolean, lambda: self.snapshot.healthy)
        self._add_state(("Problem",), VariantType.String, lambda: self.snapshot.problem or "")
        self._add_state(("Permit",), VariantType.Boolean, lambda: self.snapshot.permit)
        self._add_state(("Heartbeat",), VariantType.UInt32, lambda: self.snapshot.progress.measured % 2**32)
        self._add_variable(("Frame",), VariantType.Int64, self._read_frame)
        self._add_analog(("Age",), "s", lambda: self._create_measurement(self.snapshot.age))
        self._add_analog(("ValidShare",), "1", self._read_valid_share)
        self._add_object(("Signals",))
        for source in dict.fromkeys(signal.source for signal in self._store.signals):
            self._add_object(("Signals", source))
        for signal in self._store.signals:
            path = ("Signals", signal.source, signal.name)
            self._add_analog(path, signal.unit, partial(self._read_value, signal))
            self._add_analog((*path, "Sigma"), signal.unit, partial(self._read_sigma, signal))
        self._add_object(("Alarms",))
        for alarm in self._store.alarms:
            self._add_alarm(alarm)
        if settings.allow_rezero:
            self._add_method(("Rezero",), Command("rezero", "OPC UA"))
        if settings.allow_acknowledge:
            self._add_method(("Acknowledge",), Command("acknowledge", "OPC UA"))
            for alarm in self._store.alarms:
                self._add_method(("Alarms", alarm, "Acknowledge"), Command("acknowledge", "OPC UA", alarm))

    def _read_value(self, signal: Signal) -> ua.DataValue:
        value = self.snapshot.values[signal]
        return self._create_measurement(value.value, value.quality)

    def _read_sigma(self, signal: Signal) -> ua.DataValue:
        value = self.snapshot.values[signal]
        return self._create_measurement(value.sigma, value.quality)

    def _read_frame(self) -> ua.DataValue:
        return self._create_measurement(self.snapshot.progress.frame, data_type=VariantType.Int64)

    def _read_valid_share(self) -> ua.DataValue:
        quality = Quality.GOOD if self.snapshot.healthy else Quality.UNCERTAIN
        return self._create_measurement(
            self.snapshot.progress.valid_share if self.snapshot.fresh else math.nan, quality
        )

    def _create_measurement(
        self, number: float, quality: Quality = Quality.GOOD, data_type: VariantType = VariantType.Double
    ) -> ua.DataValue:
        if not self._has_first_field:
            return self._create_data_value(ua.Variant(), StatusCodes.BadWaitingForInitialData, self._now)
        if quality == Quality.BAD or not math.isfinite(number):
            return self._create_data_value(ua.Variant(), StatusCodes.Bad, self._now)
        status = StatusCodes.Good if quality == Quality.GOOD else StatusCodes.Uncertain
        return self._create_data_value(ua.Variant(number, data_type), status, self._exposure)

    def _create_data_value(self, variant: ua.Variant, status: int, source_time: datetime) -> ua.DataValue:
        return ua.DataValue(variant, ua.StatusCode(status), source_time, self._now)

    def _add_alarm(self, name: str) -> None:
        def read_flag(get_flag: Callable[[AlarmView], bool]) -> bool:
            return get_flag(self.snapshot.alarms[name])

        def read_state() -> int:
            return int(self.snapshot.alarms[name].state)

        def read_permit() -> bool:
            return self.snapshot.is_permitted_by(self.snapshot.alarms[name])

        self._add_object(("Alarms", name))
        path = ("Alarms", name, "State")
        self._add_state(path, VariantType.UInt16, read_state, Ids.MultiStateDiscreteType)
        state_names = [ua.LocalizedText(state.name.capitalize()) for state in State]
        self._add_property((*path, "EnumStrings"), Ids.LocalizedText, state_names)
        for flag, get_flag in _ALARM_FLAGS.items():
            self._add_state(("Alarms", name, flag), VariantType.Boolean, partial(read_flag, get_flag))
        self._add_state(("Alarms", name, "Permits"), VariantType.Boolean, read_permit)

    def _add_state(
        self,
        path: NodePath,
        data_type: VariantType,
        read_value: Callable[[], Any],
        type_definition: int = Ids.BaseDataVariableType,
    ) -> None:
        """Add a variable whose status is always Good, because on Bad a client may keep its last value."""
        self._add_variable(
            path,
            data_type,
            lambda: self._create_data_value(ua.Variant(read_value(), data_type), StatusCodes.Good, self._now),
            type_definition,
        )

    def _add_analog(self, path: NodePath, unit: str, read_value: Callable[[], ua.DataValue]) -> None:
        self._add_variable(path, VariantType.Double, read_value, Ids.AnalogUnitType)
        units = ua.EUInformation(
            NamespaceUri="http://www.opcfoundation.org/UA/units/un/cefact",
            UnitId=int.from_bytes(_UNECE_UNIT_CODES[unit].encode()) if unit in _UNECE_UNIT_CODES else -1,
            DisplayName=ua.LocalizedText(unit),
        )
        self._add_property((*path, "EngineeringUnits"), Ids.EUInformation, units)

    def _add_variable(
        self,
        path: NodePath,
        data_type: VariantType,
        read_value: Callable[[], ua.DataValue],
        type_definition: int = Ids.BaseDataVariableType,
    ) -> None:
        attributes = ua.VariableAttributes(DataType=ua.NodeId(data_type.value), ValueRank=ua.ValueRank.Scalar)
        self._add_node(path, ua.NodeClass.Variable, attributes, type_definition)
        self._server.aspace.set_attribute_value_callback(
            _get_node_id(path), AttributeIds.Value, lambda *_: read_value()
        )

    def _add_property(self, path: NodePath, data_type: int, value: Any) -> None:
        rank = ua.ValueRank.OneDimension if isinstance(value, list) else ua.ValueRank.Scalar
        attributes = ua.VariableAttributes(
            Value=ua.Variant(value), DataType=ua.NodeId(data_type), ValueRank=rank
        )
        self._add_node(path, ua.NodeClass.Variable, attributes, Ids.PropertyType)

    def _add_object(self, path: NodePath) -> None:
        self._add_node(path, ua.NodeClass.Object, ua.ObjectAttributes(), Ids.BaseObjectType)

    def _add_method(self, path: NodePath, command: Command) -> None:
        async def call_method(parent: ua.NodeId, *arguments: ua.Variant) -> ua.StatusCode:
            # Without this check, a call that is meant for one alarm could acknowledge all alarms.
            if parent != _get_node_id(path[:-1]):
                return ua.StatusCode(StatusCodes.BadMethodInvalid)
            if arguments:
                return ua.StatusCode(StatusCodes.BadTooManyArguments)
            if time.monotonic() - self._command_times[0] < 1:
                return ua.StatusCode(StatusCodes.BadTooManyOperations)
            self._command_times.append(time.monotonic())
            self._store.submit_command(command)
            return ua.StatusCode()

        self._add_node(
            path, ua.NodeClass.Method, ua.MethodAttributes(Executable=True, UserExecutable=True), Ids.Null
        )
        self._server.aspace.add_method_callback(_get_node_id(path), call_method)

    def _add_node(
        self, path: NodePath, node_class: ua.NodeClass, attributes: Any, type_definition: int
    ) -> None:
        name = path[-1] if path else "rtdic"
        is_property = type_definition == Ids.PropertyType
        if is_property:
            reference = Ids.HasProperty
        elif path:
            reference = Ids.HasComponent
        else:
            reference = Ids.Organizes
        attributes.DisplayName = ua.LocalizedText(name)
        item = ua.AddNodesItem(
            ParentNodeId=_get_node_id(path[:-1]) if path else ua.NodeId(Ids.ObjectsFolder),
            ReferenceTypeId=ua.NodeId(reference),
            RequestedNewNodeId=_get_node_id(path),
            BrowseName=ua.QualifiedName(_escape_name(name), 0 if is_property else _NAMESPACE_INDEX),
            NodeClass=node_class,
            NodeAttributes=attributes,
            TypeDefinition=ua.NodeId(type_definition),
        )
        self._server.node_mgt_service.add_nodes([item])[0].StatusCode.check()


def _get_node_id(path: NodePath) -> ua.NodeId:
    return ua.NodeId("/".join(map(_escape_name, path)) or "rtdic", _NAMESPACE_INDEX)


def _escape_name(name: str) -> str:
    """Escape `name` injectively: a % that is not followed by two hex digits cannot come from a name."""
    text = re.sub(r"[%/\x00-\x1f\x7f-\x9f]", lambda match: f"%{ord(match[0]):02X}", name) or "%"
    if len(text) > _MAX_NAME_LENGTH:
        return f"{text[:_MAX_NAME_LENGTH]}%~{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return text
