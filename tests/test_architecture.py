"""The layers import only downwards, and the package imports nothing optional."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_normkit

ROOT = Path(sklearn_normkit.__file__).parent
FILES = [path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"]
LAYERS = [
    *(
        "_show_versions",
        "interop",
        "inspection",
        "_plain_form",
        "neural_network",
        "compose",
    ),
    *("scopes", "scalers", "sequences", "initializers", "_base"),
    *("_inputs", "_engines", "_math", "_sklearn", "_saving", "_extras", "_version"),
    "_warnings",
]
OPTIONAL = """pandas polars pyarrow torch triton jax cupy dask tqdm matplotlib onnx
skl2onnx onnxruntime xarray h5py zarr"""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports(path):
    layer = path.relative_to(ROOT).parts[0].removesuffix(".py")
    for package, *rest in imports(path):
        if package == "sklearn_normkit":
            assert rest[0] in LAYERS[LAYERS.index(layer) :]
            assert not (layer in ("_math", "_engines") and rest[0] == "_sklearn")
        if package == "sklearn":
            assert layer not in ("_math", "_engines")
            assert layer == "_sklearn" or not any(part[0] == "_" for part in rest)


def test_importing_loads_no_optional_library():
    # scikit-learn loads pandas if it can, so each is made to look missing, and we
    # note who asks for it.
    script = """
import sys

class Missing:
    def find_spec(name, path=None, target=None):
        if name in sys.argv[1:]:
            frame = sys._getframe(1)
            while "importlib" in frame.f_globals["__name__"]:
                frame = frame.f_back
            print(frame.f_globals["__name__"])
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Missing)
import sklearn_normkit
try:
    import pandas
except ImportError:
    pass
"""
    command = [sys.executable, "-P", "-c", script, *OPTIONAL.split()]
    askers = subprocess.check_output(command, text=True).split()
    assert askers[-1] == "__main__"
    assert [name for name in askers if name.startswith("sklearn_normkit")] == []
