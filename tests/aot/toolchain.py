"""Build and run C programs for the tests."""

import shutil
import subprocess

import pytest

import lamina
import lamina_runtime

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"{', '.join(missing)} is not installed")


def save(function, arguments, path, **options):
    return lamina.jit(function).lower(*arguments).compile().save(path, **options)


def saved_and_loaded(function, arguments, folder, **options):
    return lamina_runtime.load(save(function, arguments, folder / "libf.so", **options).library)


def output(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert process.returncode == 0, process.stderr + process.stdout
    return process.stdout


def build(folder, source, *libraries, compiler="cc"):
    file = folder / ("main.cpp" if compiler == "c++" else "main.c")
    file.write_text(source)
    flags = [*WARNINGS, "-lm", "-pthread", f"-Wl,-rpath,{folder}"]
    output(compiler, file.name, *libraries, *flags, "-o", "main", cwd=folder)
    return folder / "main"
