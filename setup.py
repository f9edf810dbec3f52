"""The C kernels: one for each folder of parties/crypto/native, and one for CSV. Metadata is in setup.cfg."""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("parties/crypto/native")
SOURCES = {
    f"parties.crypto.native._{folder.name}": sorted(folder.glob("*.c"))
    for folder in sorted({source.parent for source in NATIVE.glob("*/*.c")})
} | {"parties.data.read._fast_floats": [Path("parties/data/read/_fast_floats.c")]}

setup(
    ext_modules=[
        Extension(
            name,
            sources=[path.as_posix() for path in sources],
            depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
            extra_compile_args=["-O3", "-g0"],
            optional=True,  # without a compiler the portable paths serve
        )
        for name, sources in SOURCES.items()
    ]
)
