"""The [modbus] section, the settings of Modbus channels, and the encoding of numbers in registers."""

import struct
from typing import Literal, Self

from pydantic import Field, model_validator

from rtdic.config.section import Channel, ConfigPath, HostName, Integer, Port, Server

WordOrder = Literal["high-first", "low-first"]
DataType = Literal["int16", "uint16", "int32", "uint32", "float32"]

_STRUCT_FORMATS = {"int16": ">h", "uint16": ">H", "int32": ">i", "uint32": ">I", "float32": ">f"}


def get_register_count(data_type: DataType) -> int:
    """Return the number of 16-bit registers that a value occupies."""
    return struct.calcsize(_STRUCT_FORMATS[data_type]) // 2


def encode_registers(value: float, data_type: DataType, order: WordOrder) -> list[int]:
    words = list(
        struct.unpack(f">{get_register_count(data_type)}H", struct.pack(_STRUCT_FORMATS[data_type], value))
    )
    return words[::-1] if order == "low-first" else words


def decode_registers(words: list[int], data_type: DataType, order: WordOrder | None) -> float:
    data = struct.pack(
        f">{get_register_count(data_type)}H", *(words[::-1] if order == "low-first" else words)
    )
    return float(struct.unpack(_STRUCT_FORMATS[data_type], data)[0])


class Modbus(Server):
    port: Port = 5020
    word_order: WordOrder = "high-first"
    allow_acknowledge: bool = False
    allow_rezero: bool = False
    file: ConfigPath | None = None
    """The JSON file that keeps the register addresses stable between runs."""


class ModbusChannel(Channel):
    """`table`, `address`, `type` and `word_order` have no defaults: a wrong one gives a plausible number."""

    kind: Literal["modbus"]
    host: HostName
    port: Port = 502
    unit_id: Integer = Field(default=1, ge=0, le=255)
    table: Literal["input", "holding"]
    address: Integer = Field(ge=0, le=65535)
    type: DataType
    word_order: WordOrder | None = None
    interval: float = Field(default=0.05, ge=0.005, le=3600)
    """The time between polls, in seconds."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if get_register_count(self.type) > 1 and self.word_order is None:
            raise ValueError(f'needs a word_order for {self.type}: "high-first" or "low-first"')
        if self.address + get_register_count(self.type) > 2**16:
            raise ValueError(f"has no room for {self.type} at address {self.address}, as the last is 65535")
        if self.interval >= self.max_age:
            raise ValueError("needs a max_age above its interval, or it would go stale between polls")
        return self
