"""Comparisons that need only NumPy, so that the real readers' environments can use them too."""

import numpy as np


def assert_matches(found, expected, name=""):
    """Numbers to float32's precision. Pictures, which may be enlarged, within the loss of encoding."""
    found, expected = np.asarray(found), np.asarray(expected)
    if expected.dtype == np.uint8 and expected.ndim == 4:
        scale = found.shape[1] // expected.shape[1]
        expected = expected.repeat(scale, axis=1).repeat(scale, axis=2)
        assert found.shape == expected.shape, f"{name}: shape {found.shape}, expected {expected.shape}"
        # The frame before or after differs by 16 or more.
        error = np.abs(found.astype(int) - expected).mean(axis=(1, 2, 3))
        assert error.max() < 10, f"{name}: frame {error.argmax()} is off by {error.max():.1f} levels"
        return
    assert found.shape == expected.shape, f"{name}: shape {found.shape}, expected {expected.shape}"
    if expected.dtype.kind == "f":
        # Plus and minus pi are one angle.
        half_turn = (np.abs(np.abs(expected) - np.pi) < 1e-6) & (np.abs(found + expected) < 1e-5)
        np.testing.assert_allclose(np.where(half_turn, -found, found), expected, 1e-6, 2e-6, err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name)


def assert_episodes(found, expected):
    assert len(found) == len(expected), f"{len(found)} episodes, expected {len(expected)}"
    for number, (episode, wanted) in enumerate(zip(found, expected, strict=True)):
        for name, values in wanted.items():
            assert_matches(episode[name], values, f"episode {number}, {name}")
