"""Builds the GenICam XML descriptions of the simulated cameras and of the producer's modules."""

from harvesters.util.pfnc import dict_by_names

_LEGACY_NAMES = {
    "TimestampLatch": "GevTimestampControlLatch",
    "TimestampLatchValue": "GevTimestampValue",
    "ExposureTime": "ExposureTimeAbs",
    "PtpEnable": "GevIEEE1588",
    "PtpStatus": "GevIEEE1588Status",
}
_GUID = "11111111-2222-3333-4444-555555555555"


def get_pixel_format_code(pixel_format):
    return dict_by_names[pixel_format]


def _build_document(nodes):
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<RegisterDescription ModelName="Sim" VendorName="Bench" '
        'SchemaMajorVersion="1" SchemaMinorVersion="1" SchemaSubMinorVersion="0" '
        'MajorVersion="1" MinorVersion="0" SubMinorVersion="0" '
        f'StandardNameSpace="None" ToolTip="Bench" ProductGuid="{_GUID}" VersionGuid="{_GUID}" '
        'xmlns="http://www.genicam.org/GenApi/Version_1_1">\n<Category Name="Root"/>\n'
        + "\n".join(nodes)
        + "</RegisterDescription>"
    )


def _format_range(minimum, maximum, increment=1):
    return f"<Min>{minimum}</Min><Max>{maximum}</Max><Inc>{increment}</Inc>"


def format_enum_entry(name, value):
    return f'<EnumEntry Name="{name}"><Value>{value}</Value></EnumEntry>'


def format_enum_entries(*names):
    """The entries have the values 0, 1, 2 and so on."""
    return "".join(format_enum_entry(name, value) for value, name in enumerate(names))


def format_enumeration(name, *entries):
    """Return an enumeration without a register. Its initial value is the first entry."""
    return f'<Enumeration Name="{name}">{format_enum_entries(*entries)}<Value>0</Value></Enumeration>'


def format_integer(name, value):
    """Return an integer feature without a register."""
    return f'<Integer Name="{name}"><Value>{value}</Value></Integer>'


def _list_register_features(width, height, pixel_format):
    """Map each feature's name to its XML tag, the name of its register, and its other child elements."""
    width_step = 8 if width % 8 == 0 else 1
    pixel_format_entry = format_enum_entry(pixel_format, get_pixel_format_code(pixel_format))
    selector_entries = format_enum_entries("FrameStart", "FrameBurstStart")
    return {
        "Width": ("Integer", "width", _format_range(width_step, width, width_step)),
        "Height": ("Integer", "height", _format_range(1, height)),
        "OffsetX": ("Integer", "offset_x", _format_range(0, width, 4)),
        "OffsetY": ("Integer", "offset_y", _format_range(0, height)),
        "PayloadSize": ("Integer", "payload_size", ""),
        "PixelFormat": ("Enumeration", "pixel_format", pixel_format_entry),
        "AcquisitionStart": ("Command", "acquiring", "<CommandValue>1</CommandValue>"),
        "AcquisitionStop": ("Command", "acquiring", "<CommandValue>0</CommandValue>"),
        "AcquisitionFrameRate": ("Float", "frame_rate", "<Min>1</Min><Max>2000</Max><Unit>Hz</Unit>"),
        "TriggerSelector": ("Enumeration", "trigger_selector", selector_entries),
        "TriggerMode": ("Enumeration", "trigger_mode", format_enum_entries("Off", "On")),
        "TriggerSource": ("Enumeration", "trigger_source", format_enum_entries("Software", "Line1")),
        "TriggerSoftware": ("Command", "trigger_software", "<CommandValue>1</CommandValue>"),
        "TimestampLatch": ("Command", "latch", "<CommandValue>1</CommandValue>"),
        "TimestampLatchValue": ("Integer", "latched_ticks", ""),
        "GevTimestampTickFrequency": ("Integer", "tick_rate", ""),
        "PtpEnable": ("Boolean", "ptp_enabled", ""),
        "PtpStatus": ("Enumeration", "ptp_status", format_enum_entries("Slave", "Master", "Listening")),
        "LineSource": ("Enumeration", "line_source", format_enum_entries("Off", "ExposureActive")),
        "Gamma": ("Integer", "gamma", _format_range(0, 9)),
        "ExposureTime": ("Float", "exposure_us", "<Min>16</Min><Max>100000</Max><Unit>us</Unit>"),
        "Gain": ("Float", "gain", "<Min>0</Min><Max>24</Max><Unit>dB</Unit>"),
    }


def _format_register_feature(name, tag, address, children):
    """Return the feature `name`, and the 8-byte register `name` + "Reg" that holds its value."""
    reference = f"<pValue>{name}Reg</pValue>"
    body = children + reference if tag == "Enumeration" else reference + children  # the schema's order
    register_tag, sign = ("FloatReg", "") if tag == "Float" else ("IntReg", "<Sign>Signed</Sign>")
    return (
        f'<{tag} Name="{name}">{body}</{tag}>'
        f'<{register_tag} Name="{name}Reg"><Address>{address}</Address><Length>8</Length>'
        "<AccessMode>RW</AccessMode><pPort>Device</pPort><Cachable>NoCache</Cachable>"
        f"{sign}<Endianess>LittleEndian</Endianess></{register_tag}>"
    )


def build_camera_xml(register_addresses, width, height, pixel_format, omitted_features, use_legacy_names):
    nodes = [
        '<Port Name="Device"/>',
        format_integer("WidthMax", width),
        format_integer("HeightMax", height),
        format_enumeration("LineSelector", "Line2"),
    ]
    for name, (tag, register, children) in _list_register_features(width, height, pixel_format).items():
        if not name.startswith(omitted_features):
            feature_name = _LEGACY_NAMES.get(name, name) if use_legacy_names else name
            nodes.append(_format_register_feature(feature_name, tag, register_addresses[register], children))
    return _build_document(nodes)


def build_module_xml():
    return _build_document([f'<Port Name="{name}Port"/>' for name in ("TL", "Interface", "Device", "Stream")])
