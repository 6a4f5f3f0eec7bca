import numpy as np
import pytest

from flowguard.simulation.openings import is_silent
from flowguard.simulation.rows import BENIGN, COUNTS
from flowguard.simulation.scenes import ATTACKS, ORDINARY, SceneSources, scene
from flowguard.simulation.site import Site


@pytest.mark.parametrize("activity", [*ORDINARY, *ATTACKS], ids=lambda activity: activity.__name__)
def test_an_activity_gives_flows_that_could_be_real(activity):
    for seed in range(40):
        rows = activity(Site(np.random.default_rng(seed)))
        assert len(rows) and rows.tobytes() == activity(Site(np.random.default_rng(seed))).tobytes()
        assert all((rows[name] >= 0).all() and np.isfinite(rows[name]).all() for name in COUNTS)
        for side in ("src", "dst"):
            assert (rows[f"{side}_bytes"] >= 20 * rows[f"{side}_packets"]).all()
            assert (rows[f"{side}_port"] >> 16 == 0).all()


def test_the_input_format_does_not_predict_an_attack_that_behaviour_shows():
    """One that only its opening shows is unlabelled wherever the format has lost that."""
    scenes = [
        rows for seed in range(700) if len(rows := scene(Site(np.random.default_rng(seed)), SceneSources()))
    ]
    attacked = np.array([((rows["label"] > BENIGN) & ~rows["by_content"]).any() for rows in scenes])
    for column in ("src_size_max", "start", "src_packets"):
        lost = np.array([np.isnan(rows[column]).all() for rows in scenes])
        assert lost.any()
        assert lost[attacked].mean() == pytest.approx(lost[~attacked].mean(), abs=0.1)


def test_brief_ordinary_flows_keep_their_label_without_an_opening():
    """Or else a flow with no opening would be an attack, as far as those scenes teach."""
    scenes = [scene(Site(np.random.default_rng(seed)), SceneSources(brief=True)) for seed in range(300)]
    blind = [rows for rows in scenes if len(rows) and is_silent(rows).all()]
    ordinary, attacks = (
        sum(test(rows["label"], BENIGN).any() for rows in blind) for test in (np.equal, np.greater)
    )
    assert ordinary > attacks > 0
