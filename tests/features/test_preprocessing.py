import msgspec
import numpy as np
import pytest

from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.errors import ModelError
from flowguard.features.behaviour import describe
from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from tests.detection.made import attacks


def test_numbers_are_z_scores_of_their_logarithm_and_missing_ones_are_flagged():
    training = Features(("size",), np.expm1([[1.0], [3.0], [np.nan]]))
    fitted = msgspec.json.decode(msgspec.json.encode(Preprocessing.fit(training)), type=Preprocessing)
    inputs = fitted.transform(Features(("size",), np.expm1([[1.0], [4.0], [50.0], [np.nan], [np.inf]])))
    assert inputs == pytest.approx(np.array([[-1, 0], [2, 0], [5, 0], [0, 1], [0, 1]]))


def test_a_category_keeps_31_levels_and_one_for_the_rest():
    levels = {"port": tuple(str(port) for port in range(40))}
    fitted = Preprocessing.fit(
        Features(("port",), np.repeat(np.arange(40.0), np.arange(1, 41))[:, None], levels)
    )
    later = Features(("port",), np.array([[0.0], [1], [2], [np.nan]]), {"port": ("39", "0", "new")})
    assert fitted.width == 32
    assert fitted.transform(later).argmax(axis=1).tolist() == [0, 31, 31, 31]


def test_bytes_are_transformed_as_the_values_they_stand_for():
    coded, _ = describe(attacks()["DNS tunnel"][1], PRIVATE_NETWORKS)
    fitted = Preprocessing.fit(describe(attacks()["sweep"][1], PRIVATE_NETWORKS)[0])
    plain = Features(coded.names, coded.decoded(), coded.levels)
    assert np.array_equal(fitted.transform(coded), fitted.transform(plain))


def test_an_absent_field_is_named():
    with pytest.raises(ModelError, match="size"):
        Preprocessing.fit(Features(("size",), np.ones((2, 1)))).transform(
            Features(("other",), np.ones((2, 1)))
        )
