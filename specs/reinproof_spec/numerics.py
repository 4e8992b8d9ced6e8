"""The environment variables that make a worker compute the same bits on every recent x86 CPU."""

from functools import cache
from pathlib import Path

# NumPy's names for its AVX-512 kernels, from 2.4 and before it. It skips those that it does not know.
_AVX512 = (
    "X86_V4 AVX512_ICL AVX512_SPR AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL"
)
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def pinned_variables() -> dict[str, str]:
    """What a worker's environment holds, whatever the parent's says. An empty value means unset."""
    return {
        **dict.fromkeys(_THREAD_COUNTS, "1"),
        "NPY_DISABLE_CPU_FEATURES": _AVX512,
        "NPY_ENABLE_CPU_FEATURES": "",
        # Forcing this kernel on a CPU that lacks AVX2 would end in an illegal instruction.
        "OPENBLAS_CORETYPE": "Haswell" if _has_avx2() else "",
        "GLIBC_TUNABLES": "",  # it can swap the C library's sin, cos and pow
        "PYTHONHASHSEED": "0",  # the order of a set of strings
        "PYTHONOPTIMIZE": "",  # simulators check actions with assert
        "PYTHONWARNINGS": "",
        "SDL_VIDEODRIVER": "offscreen",  # highway-env draws nothing under "dummy"
        "SDL_AUDIODRIVER": "dummy",
        "SDL_NO_SIGNAL_HANDLERS": "1",
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }


@cache
def _has_avx2() -> bool:
    processor = Path("/proc/cpuinfo")
    return processor.exists() and "avx2" in processor.read_text().split()
