"""The NCM add-on."""

from oclbench import AddOn, Predictor
from oclbench_methods import nearest_class_mean


class NCM(AddOn):
    """Predicts by the nearest class mean (Mai et al., CVPR workshops 2021).

    It adds no loss. It predicts the class whose stored samples have the nearest mean feature, by cosine.
    """

    name = "ncm"
    title = "NCM"
    paper = "Mai et al., CVPR workshops 2021"
    reads_buffer = True

    def predictor(self, host_predictor: Predictor) -> Predictor:
        return nearest_class_mean(self.network.features, self.buffer, self.classes)
