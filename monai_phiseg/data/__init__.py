from monai_phiseg.data.cases import Case, DataSet
from monai_phiseg.data.folders import load_dataset
from monai_phiseg.data.inputs import find_inputs
from monai_phiseg.data.patches import PatchLoader
from monai_phiseg.data.phantoms import Phantom, write_phantoms
from monai_phiseg.data.store import CaseStore

__all__ = ["Case", "CaseStore", "DataSet", "PatchLoader", "Phantom", "find_inputs", "load_dataset", "write_phantoms"]
