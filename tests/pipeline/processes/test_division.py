"""The state topic `division`."""

from dataclasses import fields

from rtdic.field import Field
from rtdic.pipeline.processes.bands import Band, Division


def test_round_trip_keeps_every_attribute_of_the_reference_field():
    attributes = {attribute.name: object() for attribute in fields(Field)}
    division = Division(Field(**attributes), [Band(0, 1, 2, 3)], subset_size=21, frame_count=5)
    restored = Division.from_values(division.to_values())
    assert vars(restored.reference) == attributes
    assert (restored.bands, restored.subset_size, restored.frame_count) == ([Band(0, 1, 2, 3)], 21, 5)
