from tests.ingest.oracle import assert_same
from tests.inside import track
from tests.recorders import frame_number


def fields_of(episode):
    return {field.path: episode.read(name) for name, field in track(episode).fields.items()}


def assert_holds(lake, expected, name="rec"):
    """Every field of every episode, and no other."""
    for episode, arrays in zip(lake.select(name), expected, strict=True):
        found = fields_of(episode)
        assert sorted(found) == sorted(arrays)
        for path, values in arrays.items():
            assert_same(found[path], values, path)


def shown(episode, name):
    return [frame_number(frame) for frame in episode[name]]


def reasons(outcomes):
    return " | ".join(map(str, outcomes))
