import numpy as np
import torch

from flowguard.classes import LABELS
from flowguard.simulation.scenes import SceneSources
from flowguard.training import stages
from flowguard.training.loop import CPU
from flowguard.training.recipe import RECIPES, override
from flowguard.training.scenes import sample_scenes

SMALL = {
    "network": {"encoder": [32, 16], "window": 2},
    "budget": {"autoencoder_steps": 1, "simulated_steps": 40, "window_steps": 20, "recorded_steps": 1},
    "general": {"distilling_rate": 0.005, "flow_batch_size": 128},
}


def test_the_student_is_nearer_its_teachers_mean_than_the_teacher_it_began_as():
    examples = sample_scenes(SceneSources(brief=True), [0], 100, 2)
    preprocessing, teachers = stages.fit_preprocessing(examples), []
    for seed in range(2):
        recipe = override(RECIPES["general"], SMALL | {"training": {"seed": seed}})
        model = stages.fit_on_simulation(recipe, preprocessing, examples, LABELS, CPU)
        teachers.append(stages.fit_on_recordings(recipe, model, examples, CPU))

    def chances(model):
        return torch.from_numpy(examples.logits(model, CPU)).log_softmax(dim=1).numpy()

    first, second = map(chances, teachers)
    mean = torch.from_numpy((first + second) / 2).log_softmax(dim=1).numpy()
    student = stages.distil(override(recipe, {"budget": {"distilling_steps": 150}}), teachers, examples, CPU)
    assert np.abs(chances(student) - mean).mean() < 0.7 * np.abs(first - mean).mean()
    assert np.array_equal(chances(teachers[0]), first)
