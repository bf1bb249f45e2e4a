from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = [
    Extension(".".join(source.with_suffix("").parts), [source.as_posix()], include_dirs=[numpy.get_include()])
    for source in sorted(Path("nncore").rglob("*.pyx"))
]
setup(ext_modules=cythonize(extensions, build_dir="build/cython", language_level=3))
