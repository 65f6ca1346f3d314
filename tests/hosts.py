"""What calls shipped libraries, and kforge itself does not need: frameworks, .NET and C's tools."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from servers.programs import Unavailable, once
from workspace import Workspace

JAX = "jax==0.10.2"
TORCH = "torch==2.13.0"
TVM_FFI = "apache-tvm-ffi==0.1.16"
LOCKS = Path(__file__).parent / "ship/locks"


def torch_site():
    return site_with(TORCH)


def site_with(requirement):
    """A folder with the package and all that it imports, for the PYTHONPATH of `sys.executable`."""

    def install(folder):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, "--target", folder, requirement], check=True, timeout=1800)

    try:
        return once(f"{requirement.replace('==', '-')}-{sys.implementation.cache_tag}", install)
    except Unavailable as error:
        _missing(str(error))


def dotnet_root():
    return _from_conda("dotnet") / "lib/dotnet"


def dotnet(folder, *args):
    """Runs it in `folder`, which is also its home."""
    root = dotnet_root()
    env = {
        "DOTNET_CLI_HOME": str(folder),
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
        "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
        "DOTNET_NOLOGO": "1",
        "DOTNET_ROOT": str(root),
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
        "DOTNET_TieredPGO": "0",
        "NUGET_PACKAGES": str(folder / "packages"),
    }
    return run(root / "dotnet", *args, env=env, cwd=folder)


def build_dotnet(folder, project):
    offline = "<configuration><packageSources><clear /></packageSources></configuration>"
    (folder / "nuget.config").write_text(offline)
    options = ["--disable-build-servers", "-m:1", "-warnaserror", "-p:NuGetAudit=false"]
    dotnet(folder, "build", project, *options)


def program(name):
    """cmake, pkg-config or valgrind: the machine's own, or else conda-forge's."""
    return shutil.which(name) or _from_conda("tools") / "bin" / name


def run(*argv, env=None, cwd=None):
    """The standard output of a command that must succeed."""
    done = subprocess.run(
        argv, env=os.environ | (env or {}), cwd=cwd, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def _from_conda(name):
    """Installed by kforge, as a toolchain is."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(folder).write(
            {
                "it.lock": (LOCKS / f"{name}.lock").read_bytes(),
                "WORKSPACE": f'conda_toolchain(name = "{name}", lock = "//:it.lock")',
                "BUILD": f'filegroup(name = "it", srcs = ["@{name}"])',
            }
        )
        if (fetched := workspace.run("fetch", "//:it", code=None)).returncode:
            _missing(fetched.stderr)
        return (workspace.path / "kforge-out/external" / name).resolve(strict=True)


def _missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
