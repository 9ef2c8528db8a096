"""Compile Stan programs into the cache, keyed by their code and the CmdStan in use."""

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from trialwise.cache import PACKAGE_DIRECTORY, get_cache_directory
from trialwise.sampling.installation import (
    IS_WINDOWS,
    StanError,
    activate_cmdstan,
    configure_macos_sdk,
    get_installation_prefix,
)
from trialwise.sampling.temporary_directory import create_run_directory

if TYPE_CHECKING:
    from cmdstanpy import CmdStanModel

PROGRAM_DIRECTORY = PACKAGE_DIRECTORY / "stan"
INCLUDE_PATTERN = re.compile(r"""^[ \t]*#include[ \t]+["<]?([^\s">]+).*$""", re.MULTILINE)
STANC_ERROR_PATTERN = re.compile(r"(Syntax|Semantic) error")


def compile_model(program: str | Path) -> CmdStanModel:
    """Compile a Stan program, unless the cache has its executable.

    Parameters
    ----------
    program : str or Path
        The name of one of the package's programs, or the path of your own, which may include the
        files in the package's ``stan/functions``.

    Returns
    -------
    cmdstanpy.CmdStanModel
        The compiled model. Call its methods within `activate_cmdstan`.
    """
    bundled_path = PROGRAM_DIRECTORY / f"{str(program).removesuffix('.stan')}.stan"
    path = bundled_path if isinstance(program, str) and bundled_path.exists() else Path(program)
    code = _expand_includes(path)
    cache_directory = get_cache_directory()
    with activate_cmdstan() as cmdstanpy:
        toolchain = f"{cmdstanpy.cmdstan_path()} {cmdstanpy.cmdstan_version()}"
        key = hashlib.sha256((toolchain + code).encode()).hexdigest()[:20]
        suffix = ".exe" if IS_WINDOWS else ""
        executable = cache_directory / "programs" / key / (path.stem + suffix)
        if not _matches_checksum(executable):
            # One lock for all programs, because they share CmdStan's precompiled header.
            with FileLock(cache_directory / "compile.lock"):
                if not _matches_checksum(executable):
                    _build_executable(code, path.name, executable)
        return cmdstanpy.CmdStanModel(exe_file=executable)


def repair() -> None:
    """Delete trialwise's CmdStan and compiled programs, then install and compile them again.

    Cached results are kept, and so is a CmdStan of your own.

    Examples
    --------
    >>> from trialwise.sampling import repair
    >>> repair()  # doctest: +SKIP
    """
    cache = get_cache_directory()
    with FileLock(cache / "install.lock"), FileLock(cache / "compile.lock"):
        # Installed files are hard links to the downloaded ones, so both may be damaged.
        for directory in [get_installation_prefix(), cache / "downloads", cache / "programs"]:
            if directory.exists():
                shutil.rmtree(directory)
    compile_model("diffusion")


def _expand_includes(path: Path) -> str:
    """Read the Stan code at `path`, replacing each #include by the file that it names."""

    def read_included_file(match: re.Match[str]) -> str:
        search_path = [path.parent, PROGRAM_DIRECTORY / "functions", PROGRAM_DIRECTORY]
        candidates = [directory / match[1] for directory in search_path]
        return _expand_includes(next(filter(Path.exists, candidates), candidates[0]))

    if not path.is_file():
        raise StanError(f"There is no Stan file {path}.")
    return INCLUDE_PATTERN.sub(read_included_file, path.read_text(encoding="utf-8-sig"))


def _build_executable(code: str, filename: str, executable: Path) -> None:
    from trialwise.trials import write_atomically  # imported on use, since it loads pandas

    configure_macos_sdk()
    print(f"Compiling {filename}. This happens once and can take a few minutes.", file=sys.stderr)
    # A killed compiler leaves a truncated precompiled header, which make would never replace.
    in_progress_marker = get_cache_directory() / "compiling"
    if in_progress_marker.exists():
        _delete_precompiled_headers()
    in_progress_marker.touch()
    with create_run_directory() as directory:
        source = Path(directory) / filename
        source.write_text(code, encoding="utf-8")
        try:
            compiled_path = _run_compiler(source)
        except ValueError as error:
            raise StanError(
                f"{error}\nIf the Stan program is not at fault, run `trialwise repair`. For a "
                "CmdStan of your own, run `make clean-all` and `make build` in its directory."
            ) from error
        finally:
            in_progress_marker.unlink()
        with write_atomically(executable, overwrite=True) as temporary_path:
            shutil.copy(compiled_path, temporary_path)
            executable.with_suffix(".sha256").write_text(_compute_checksum(temporary_path))


def _run_compiler(source: Path) -> str:
    """Compile `source`. If the C++ build fails, retry once without precompiled headers.

    conda-forge disables them, and an update of the system's headers invalidates them.
    """
    from cmdstanpy import compile_stan_file

    try:
        return compile_stan_file(source)
    except ValueError as error:
        if STANC_ERROR_PATTERN.search(str(error)):
            raise
    _delete_precompiled_headers()  # GCC uses an existing one whatever make's flags are
    # The last definition wins, and activate_cmdstan restores the variable.
    os.environ["MAKEFLAGS"] = f"{os.environ.get('MAKEFLAGS', '')} PRECOMPILED_HEADERS=false"
    return compile_stan_file(source)


def _delete_precompiled_headers() -> None:
    for header in get_installation_prefix().glob("**/*.gch/*.gch"):
        header.unlink()


def _matches_checksum(executable: Path) -> bool:
    """Check for an executable truncated by a crash or a full disk, which would fail silently."""
    checksum_path = executable.with_suffix(".sha256")
    if not (executable.exists() and checksum_path.exists()):
        return False
    return checksum_path.read_text() == _compute_checksum(executable)


def _compute_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
