"""How loops are compiled, and the BLAS and LAPACK routines that they may call."""

from typing import Any

import llvmlite.binding
import numba
from numba.extending import get_cython_function_address

# Everything but the assumption of finite values, which failed factorisations and wild proposals break.
_FAST = {"reassoc", "contract", "arcp", "nsz"}
# Kernels allocate nothing, and counting references to arrays that threads share costs as much as their arithmetic.
_OPTIONS = {"nogil": True, "fastmath": _FAST, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
subroutine: Any = numba.njit(no_cpython_wrapper=True, **_OPTIONS)  # type: ignore[call-overload]
kernel: Any = numba.njit(cache=True, **_OPTIONS)  # type: ignore[call-overload]


def _routine(library: str, name: str, arguments: int) -> Any:
    """Bind one of scipy's routines by symbol, which unlike an address survives in numba's cache."""
    symbol = f"geoocc_{name}"
    llvmlite.binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return numba.types.ExternalFunction(symbol, numba.types.void(*[numba.types.intp] * arguments))


dgemm = _routine("blas", "dgemm", 13)
dsymm = _routine("blas", "dsymm", 12)
dsyrk = _routine("blas", "dsyrk", 10)
dtrmm = _routine("blas", "dtrmm", 11)
dtrsm = _routine("blas", "dtrsm", 11)
dlauum = _routine("lapack", "dlauum", 5)
dpotrf = _routine("lapack", "dpotrf", 5)
dtrtri = _routine("lapack", "dtrtri", 6)
